"""Runs a seed's script serially and on a cluster, and compares what the two print."""

import contextlib
import difflib
import os
import signal
import subprocess
import sys

from tests.generated.generator import Program
from tests.support import ROOT

_LONGEST_LOG = 20_000


def find_fault(seed, folder):
    """What went wrong, or nothing. The script is left in the folder."""
    program = Program(seed)
    (folder / "program.py").write_text(program.source)
    for flags in ([], ["--again"])[: 1 + program.is_resumed]:
        status, expected, log = _run(folder, "--serial", *flags)
        assert status == 0 and expected, f"The script of seed {seed} is itself wrong:\n{log}"
        status, printed, log = _run(folder, *flags)
        if status or printed != expected or "Traceback" in log:
            expected = expected[: len(printed)] if status else expected
            changes = difflib.unified_diff(expected, printed, "serial", "cluster", n=0)
            run = " when it was run again" if flags else ""
            return (
                f"Seed {seed} failed{run}, with status {status}. See {folder / 'program.py'}.\n"
                f"{''.join(changes)}{log[-_LONGEST_LOG:]}"
            )
    return ""


def _run(folder, *flags):
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    own = {"PYTHONPATH": path, "TMPDIR": str(folder), "XDG_STATE_HOME": str(folder)}
    with open(folder / "printed", "w+") as printed, open(folder / "log", "w+") as log:
        script = subprocess.Popen(
            [sys.executable, "program.py", *flags],
            cwd=folder,
            env={**os.environ, **own, "OMP_NUM_THREADS": "1"},
            stdout=printed,
            stderr=log,
            start_new_session=True,
        )
        try:
            script.wait()  # It ends itself if it hangs.
        finally:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(script.pid, signal.SIGKILL)
            script.wait()
    lines = (folder / "printed").read_text().splitlines(keepends=True)
    return script.returncode, lines, (folder / "log").read_text()
