"""Cancels a cluster's jobs and removes its folder if its program is killed.

Running jobs would notice by themselves, but pending ones would wait their turn for nothing.
"""

import subprocess
import sys
from pathlib import Path

_SWEEP = "from tidemill.cluster.backends.slurm_commands import sweep; sweep(*sys.argv[1:])"


class Janitor:
    def __init__(self, folder: Path, timeout: float) -> None:
        path = [entry for entry in sys.path if isinstance(entry, str)]
        program = f"import sys; sys.path[:] = {path!r}; {_SWEEP}"
        sweep = [sys.executable, "-c", program, str(folder), str(timeout)]
        # A shell waits, since it is small. The end of its input without a line means a death.
        self._process = subprocess.Popen(
            ["/bin/sh", "-c", 'read -r _ || exec "$@"', "tidemill-janitor", *sweep],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )

    def dismiss(self) -> None:
        if self._process.returncode is None:
            self._process.communicate(b"\n")
