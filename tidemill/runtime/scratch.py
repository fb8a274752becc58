"""Private temporary folders that do not outlive their process, or else the next one's start."""

import contextlib
import fcntl
import os
import shutil
import socket
import tempfile
import weakref

_PREFIX = "tidemill-"
_swept: set[str] = set()


class Scratch:
    def __init__(self, role: str, parent: str | os.PathLike[str] | None = None) -> None:
        if parent:
            parent = os.path.abspath(os.path.expanduser(os.path.expandvars(parent)))
        parent = os.fspath(parent or tempfile.gettempdir())
        try:
            os.makedirs(parent, exist_ok=True)
            self.path = tempfile.mkdtemp(prefix=f"{_PREFIX}{role}-", dir=parent)
        except OSError as error:
            message = (
                f"Cannot make a folder in {parent}: {error.strerror}. Choose another, or make room."
            )
            raise OSError(error.errno, message) from None
        self.remove = weakref.finalize(self, _remove, self.path, os.getpid(), _claim(self.path))
        if parent not in _swept:
            _swept.add(parent)
            sweep(parent)


def sweep(parent: str) -> None:
    """Remove this user's folders whose owner on this machine has died."""
    with contextlib.suppress(OSError), os.scandir(parent) as entries:
        for path in [each.path for each in entries if each.name.startswith(_PREFIX)]:
            with contextlib.suppress(OSError), open(_owner_file(path), "rb+") as owner:
                fcntl.flock(owner, fcntl.LOCK_EX | fcntl.LOCK_NB)
                if os.lstat(path).st_uid == os.getuid():
                    shutil.rmtree(path, ignore_errors=True)


def _owner_file(folder: str) -> str:
    # Locks may not reach from one machine to another, so each judges only its own folders.
    return os.path.join(folder, f".owner-{socket.gethostname()}")


def _claim(folder: str) -> int | None:
    """The kernel gives the lock up when its holder dies. The file has its name only once locked."""
    descriptor = None
    with contextlib.suppress(OSError):
        descriptor = os.open(draft := os.path.join(folder, ".owner"), os.O_RDWR | os.O_CREAT, 0o600)
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        os.rename(draft, _owner_file(folder))
    return descriptor


def _remove(path: str, owner: int, claim: int | None) -> None:
    if os.getpid() == owner:  # A forked child inherits the finaliser, not the folder.
        if claim is not None:
            os.close(claim)
        shutil.rmtree(path, ignore_errors=True)
