"""A LocalProvider's ``worker_init``. Local workers are forked, so no shell can come before them."""

import os
import shlex
import subprocess
import tempfile
from pathlib import Path

from tidemill.model.arguments import warn

_OF_THE_SHELL = ("_", "SHLVL", "OLDPWD")
_ADVICE = "Do that before starting Python, and take it out of worker_init."


def variables_set_by(script: str) -> dict[str, str]:
    """Run it once, and refuse it if it changes more of its process than the workers can take."""
    if not script.strip():
        return {}
    with tempfile.TemporaryDirectory() as folder:
        before, after, log = (Path(folder, name) for name in ("before", "after", "log"))
        lines = "\n".join([_recording(before), script, _recording(after)])
        with log.open("wb") as file:  # What it leaves in the background would hold a pipe open.
            subprocess.run(
                ["bash", "-c", lines], stdin=subprocess.DEVNULL, stdout=file, stderr=file
            )
        said = log.read_text(errors="replace").strip()[-2000:]
        if not after.exists():
            raise RuntimeError(f"worker_init ended its shell early. Mend it. It printed: {said}")
        (_, old_state, old), (status, new_state, new) = _read(before), _read(after)
    if status != "0":
        warn(f"The last command of worker_init exited with status {status}. It printed: {said}")
    if old_state != new_state:
        raise NotImplementedError(f"worker_init changes the folder, umask or a limit. {_ADVICE}")
    if gone := sorted(old.keys() - new.keys()):
        raise NotImplementedError(f"worker_init unsets {', '.join(gone)}. {_ADVICE}")
    changed = {name: value for name, value in new.items() if old.get(name) != value}
    if "PYTHONPATH" in changed:
        warn(f"worker_init sets PYTHONPATH, but Python apps use this process's sys.path. {_ADVICE}")
    return changed


def _recording(path: Path) -> str:
    state = r'printf "%s\0" $?; pwd; umask; ulimit -a; printf "\0"; /usr/bin/env -0'
    return f"{{ {state}; }} > {shlex.quote(str(path))}"


def _read(path: Path) -> tuple[str, str, dict[str, str]]:
    status, state, *entries = os.fsdecode(path.read_bytes()).split("\0")
    pairs = (entry.partition("=") for entry in entries if entry)
    return status, state, {name: value for name, _, value in pairs if name not in _OF_THE_SHELL}
