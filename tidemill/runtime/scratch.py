"""Private temporary folders that do not outlive their process."""

import os
import shutil
import tempfile
import weakref


class Scratch:
    def __init__(self, role: str, parent: str | os.PathLike[str] | None = None) -> None:
        if parent:
            parent = os.path.abspath(os.path.expanduser(os.path.expandvars(parent)))
            os.makedirs(parent, exist_ok=True)
        self.path = tempfile.mkdtemp(prefix=f"tidemill-{role}-", dir=parent or None)
        self.remove = weakref.finalize(self, _remove, self.path, os.getpid())


def _remove(path: str, owner: int) -> None:
    if os.getpid() == owner:  # A forked child inherits the finaliser, not the folder.
        shutil.rmtree(path, ignore_errors=True)
