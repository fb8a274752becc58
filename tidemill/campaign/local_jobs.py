"""A local campaign's back end, whose jobs are processes that outlive the scheduler."""

import contextlib
import signal
import socket
import subprocess
import time
from collections.abc import Sequence
from pathlib import Path

import psutil

from tidemill.cluster.backends import logs
from tidemill.cluster.backends.interface import JobBackend, JobRequest
from tidemill.cluster.core.job_status import JobPhase, JobStatus

# The job itself says who it is, so that it can be found even if its submitter dies at once.
_START = 'echo "$$ $2" > "$0.new" && mv "$0.new" "$0.pid" && exec "$0" > "$1/local-$$.out" 2>&1'
_LOOK_SECONDS = 0.02
_STOP_SECONDS = 3.0


class LocalJobs(JobBackend):
    name = "This machine"

    def __init__(self, scripts: Path) -> None:
        self._scripts = scripts
        self._children: dict[str, subprocess.Popen[bytes]] = {}
        self._log_folder = Path()

    def submit(self, request: JobRequest) -> str:
        self._log_folder = Path(request.log_directory)
        child = subprocess.Popen(
            ["/bin/sh", "-c", _START, request.script, request.log_directory, socket.gethostname()],
            stdin=subprocess.DEVNULL,
            start_new_session=True,
        )
        self._children[str(child.pid)] = child
        return str(child.pid)

    def poll(self, expected: Sequence[str]) -> list[JobStatus]:
        for pid, child in list(self._children.items()):
            if child.poll() is not None:
                del self._children[pid]
        statuses = []
        for note in self._scripts.glob("*.pid"):
            (pid, _, host), script = note.read_text().strip().partition(" "), note.with_suffix("")
            if host != socket.gethostname():
                statuses.append(JobStatus(pid, JobPhase.UNKNOWN, f"on {host}", script=str(script)))
            elif process := self._process(pid):
                used = max(0.0, time.time() - process.create_time())
                statuses.append(
                    JobStatus(pid, JobPhase.RUNNING, seconds_used=used, script=str(script))
                )
            else:
                statuses.append(JobStatus(pid, JobPhase.ENDED, script=str(script)))
                note.unlink()
        return statuses

    def cancel(self, ids: Sequence[str]) -> None:
        """At its third interrupt, a node ends all that it has started and exits."""
        deadline = time.monotonic() + _STOP_SECONDS
        while alive := list(filter(None, map(self._process, ids))):
            for process in alive:
                with contextlib.suppress(psutil.Error):
                    process.send_signal(
                        signal.SIGINT if time.monotonic() < deadline else signal.SIGKILL
                    )
            time.sleep(_LOOK_SECONDS)

    def log(self, job_id: str) -> str | None:
        path = self._log_folder / f"local-{job_id}.out"
        return logs.tail(path) if path.exists() else None

    def _process(self, pid: str) -> psutil.Process | None:
        """Another may have got its id. A job's command line names the folder of its script."""
        with contextlib.suppress(psutil.Error, ValueError):
            process = psutil.Process(int(pid))
            while process.status() != psutil.STATUS_ZOMBIE and process.ppid() > 0:
                if words := process.cmdline():
                    return process if any(str(self._scripts) in word for word in words) else None
                if not process.memory_info().rss:  # It is exiting, or a thread of the kernel.
                    break
                time.sleep(_LOOK_SECONDS)  # It is between two programs.
        return None
