"""Cancels a cluster's jobs and removes its folder if its program is killed.

Running jobs would notice by themselves, but pending ones would wait their turn for nothing.
"""

import pickle
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Protocol

_SWEEP = f"from {__name__} import sweep; sweep(sys.argv[1])"
_BRIEF = "janitor.pickle"


class Sweeper(Protocol):
    def cancel_what_is_left(self) -> None: ...


class Janitor:
    def __init__(self, folder: Path, backend: Sweeper) -> None:
        self._folder = folder
        self.brief(backend)
        path = [entry for entry in sys.path if isinstance(entry, str)]
        program = f"import sys; sys.path[:] = {path!r}; {_SWEEP}"
        command = [sys.executable, "-c", program, str(folder)]
        # A shell waits, since it is small. The end of its input without a line means a death.
        self._process = subprocess.Popen(
            ["/bin/sh", "-c", 'read -r _ || exec "$@"', "tidemill-janitor", *command],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def brief(self, backend: Sweeper) -> None:
        """Leave a copy of the back end, with all that it knows of its jobs, for the sweep."""
        draft = self._folder / f"{_BRIEF}.new"
        draft.write_bytes(pickle.dumps(backend))
        draft.replace(self._folder / _BRIEF)

    def dismiss(self) -> None:
        if self._process.returncode is None:
            self._process.communicate(b"\n")


def sweep(folder: str) -> None:
    """Leave nothing of a cluster whose program has died."""
    try:
        backend: Sweeper = pickle.loads(Path(folder, _BRIEF).read_bytes())
        backend.cancel_what_is_left()
    finally:
        shutil.rmtree(folder, ignore_errors=True)
