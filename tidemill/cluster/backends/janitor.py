"""Cancels a cluster's jobs and removes its folder if its program is killed.

Running jobs would notice by themselves, but pending ones would wait their turn for nothing.
"""

import base64
import contextlib
import os
import pickle
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Protocol

from tidemill.runtime.forks import keep_from_children

_SWEEP = f"from {__name__} import sweep; sweep(sys.argv[1])"
# A shell waits, since it is small. Each line of its input replaces what it knows, an empty one
# dismisses it, and the end means a death. It outlasts the signals with which a batch system ends
# the program's own job, and has little time after them.
_WAIT = """trap "" HUP INT TERM
while read -r next_brief next_aid; do
    [ "$next_brief" ] || exit 0
    brief=$next_brief aid=$next_aid
done
eval "$aid"
echo "$brief" | "$@\""""


class Sweeper(Protocol):
    def environment(self) -> dict[str, str]: ...

    def first_aid(self) -> list[list[str]]: ...

    def cancel_what_is_left(self) -> None: ...


class Janitor:
    def __init__(self, folder: Path, backend: Sweeper) -> None:
        path = [entry for entry in sys.path if isinstance(entry, str)]
        program = f"import sys; sys.path[:] = {path!r}; {_SWEEP}"
        command = [sys.executable, "-c", program, str(folder)]
        self._process = subprocess.Popen(
            ["/bin/sh", "-c", _WAIT, "tidemill-janitor", *command],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            env=backend.environment(),
            start_new_session=True,
        )
        assert self._process.stdin is not None
        self._line = self._process.stdin
        keep_from_children(self._line.fileno())
        self.brief(backend)

    def brief(self, backend: Sweeper) -> None:
        """Send a copy of the back end, with all that it knows of its jobs.

        Not through the run's folder, which a program that exits removes before its janitor wakes.
        """
        aid = "; ".join(map(shlex.join, backend.first_aid()))
        self._say(base64.b64encode(pickle.dumps(backend)) + b" " + os.fsencode(aid))

    def dismiss(self) -> None:
        self._say(b"")
        self._line.close()
        self._process.wait()

    def _say(self, line: bytes) -> None:
        rest = memoryview(line + b"\n")
        with contextlib.suppress(OSError, ValueError):  # It was killed, or dismissed already.
            while rest:
                rest = rest[os.write(self._line.fileno(), rest) :]


def sweep(folder: str) -> None:
    """Leave nothing of a cluster whose program has died."""
    try:
        backend: Sweeper = pickle.loads(base64.b64decode(sys.stdin.read()))
        backend.cancel_what_is_left()
    finally:
        shutil.rmtree(folder, ignore_errors=True)
