"""Cancels a cluster's jobs and removes its folder if its program is killed.

Running jobs would notice by themselves, but pending ones would wait their turn for nothing.
"""

import os
import pickle
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Protocol

_SWEEP = f"from {__name__} import sweep; sweep(sys.argv[1])"
_BRIEF, _FIRST_AID = "janitor.pickle", "janitor.sh"
# A shell waits, since it is small. The end of its input without a line means a death. It outlasts
# the signals with which a batch system ends the program's own job, and has little time after them.
_WAIT = 'trap "" HUP INT TERM; read -r _ && exit; /bin/sh "$1"; shift; exec "$@"'


class Sweeper(Protocol):
    def environment(self) -> dict[str, str]: ...

    def first_aid(self) -> list[list[str]]: ...

    def cancel_what_is_left(self) -> None: ...


class Janitor:
    def __init__(self, folder: Path, backend: Sweeper) -> None:
        self._folder = folder
        self.brief(backend)
        path = [entry for entry in sys.path if isinstance(entry, str)]
        program = f"import sys; sys.path[:] = {path!r}; {_SWEEP}"
        command = [sys.executable, "-c", program, str(folder)]
        self._process = subprocess.Popen(
            ["/bin/sh", "-c", _WAIT, "tidemill-janitor", str(folder / _FIRST_AID), *command],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env=backend.environment(),
            start_new_session=True,
        )

    def brief(self, backend: Sweeper) -> None:
        """Leave a copy of the back end, with all that it knows of its jobs, for the sweep."""
        self._leave(_FIRST_AID, os.fsencode("\n".join(map(shlex.join, backend.first_aid()))))
        self._leave(_BRIEF, pickle.dumps(backend))

    def _leave(self, name: str, content: bytes) -> None:
        draft = self._folder / f"{name}.new"
        draft.write_bytes(content)
        draft.replace(self._folder / name)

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
