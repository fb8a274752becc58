"""The gate and the jobs behind it: their commands and files, whichever way they are run."""

import abc
import os
import shlex
import threading
from collections.abc import Callable, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

from tidemill.cluster.backends.logs import tail
from tidemill.stress.slurm import Job
from tidemill.stress.verdict import Record

_THREADS = 10
_LOG_BYTES = 2**24


class Folder:
    """Shared with the nodes."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.logs, self._arrived, self._files = path / "logs", path / "gate", path / "files"
        self._open = path / "open"
        for each in (self.logs, self._arrived, self._files):
            each.mkdir()

    def gate_command(self) -> list[str]:
        """Each node signs in and waits, so the gate ends only if all were there at once."""
        # Listing the folder gets past NFS's memory of a missing file.
        line = ': > "$1/${SLURMD_NODENAME:-$HOSTNAME}" || exit; '
        line += 'until ls "${2%/*}" > /dev/null || exit; test -e "$2"; do sleep 1; done'
        return ["bash", "-c", line, "gate", str(self._arrived), str(self._open)]

    def job_line(self, seconds: float, number: str) -> str:
        """``number`` is shell. A job that runs twice leaves two files."""
        name = f"{shlex.quote(str(self._files))}/{number}.XXXXXX"
        return f"sleep {seconds:.3f} && mktemp {name} > /dev/null"

    def open_gate(self) -> None:
        self._open.touch()

    def nodes_at_gate(self) -> int:
        return len(os.listdir(self._arrived))

    def files(self) -> int:
        return len(os.listdir(self._files))

    def has_file(self, number: int) -> bool:
        return any(self._files.glob(f"{number}.*"))

    def read_logs(self) -> dict[str, str]:
        paths = sorted(self.logs.iterdir(), key=lambda path: (len(path.name), path.name))
        names = (path.name.removeprefix("tidemill-").partition("_")[0] for path in paths)
        return {f"Job {name}": tail(p, _LOG_BYTES) for name, p in zip(names, paths, strict=True)}


class Work(abc.ABC):
    """One way to run them. Only ``record.submitted`` changes between calls of its methods."""

    def __init__(self, record: Record, folder: Folder) -> None:
        self._record = record
        self._folder = folder
        self._threads = ThreadPoolExecutor(_THREADS, "tidemill-stress")
        self._submitters: list[Future[None]] = []
        self._stopping = threading.Event()
        self._lock = threading.Lock()

    @abc.abstractmethod
    def start(self) -> None: ...

    @abc.abstractmethod
    def update(self, jobs: Mapping[str, Job], was_submitted: bool) -> bool:
        """Note what has ended, and say whether all has. Raises if the rest can never run.

        ``was_submitted`` is what ``is_submitted`` said before Slurm listed the jobs.
        """

    def is_submitted(self) -> bool:
        """Raises what a submission has raised."""
        done = [each.result() for each in self._submitters if each.done()]
        return len(done) == _THREADS

    def close(self) -> None:
        self._stopping.set()
        self._threads.shutdown()

    def _submit_all(self, submit: Callable[[int], None]) -> None:
        def submit_share(first: int) -> None:
            for number in range(first, self._record.expected, _THREADS):
                if self._stopping.is_set():
                    return
                submit(number)
                with self._lock:
                    self._record.submitted += 1

        self._submitters = [self._threads.submit(submit_share, n) for n in range(_THREADS)]


def ending(job: Job) -> str:
    listing = job.listing
    reason = f" ({listing.reason})" if listing.reason else ""
    return f"Job {listing.id} ended as {listing.state}{reason}."
