"""Private temporary folders that do not outlive their process, or else the next one's start."""

import contextlib
import errno
import fcntl
import os
import re
import shutil
import socket
import stat
import tempfile
import weakref
import zlib
from collections import deque

_swept: set[str] = set()
# A task in a thread may outlive its worker, and must not bring the folder back.
_removed: deque[str] = deque(maxlen=1000)
_NAME = re.compile(r"tidemill-[a-z]+-[0-9a-f]{12}(-[0-9a-f]{8})?")
# The owner's lock went with the first folder, so one that is made again is marked to be spared.
_RESTORED = stat.S_ISVTX


class Scratch:
    """Its owner holds a lock on it, which the kernel gives up if the owner is killed."""

    def __init__(self, role: str, parent: str | os.PathLike[str] | None = None) -> None:
        if parent:
            parent = os.path.abspath(os.path.expanduser(os.path.expandvars(parent)))
        parent = os.fspath(parent or tempfile.gettempdir())
        self.path = os.path.join(parent, f"tidemill-{role}-{os.urandom(6).hex()}")
        try:
            os.makedirs(parent, exist_ok=True)
            os.mkdir(self.path, 0o700)
            claim = os.open(self.path, os.O_RDONLY)
        except OSError as error:
            message = f"Cannot make a folder in {parent}: {error.strerror}. Choose another."
            raise OSError(error.errno, message) from None
        with contextlib.suppress(OSError):  # Without a lock it gets no mark, and is never swept.
            fcntl.flock(claim, fcntl.LOCK_EX | fcntl.LOCK_NB)
            os.rename(self.path, self.path + _mark())
            self.path += _mark()
        self.remove = weakref.finalize(self, _remove, self.path, os.getpid(), claim)
        if parent not in _swept:
            _swept.add(parent)
            _sweep(parent)


def restore_folder(folder: str) -> None:
    """Make a scratch folder again if a cleaner has removed it."""
    parent, name = os.path.split(folder)
    if folder in _removed or not _NAME.fullmatch(name):
        return
    if not os.path.lexists(folder):
        restore_folder(parent)
        os.makedirs(parent, exist_ok=True)
        with contextlib.suppress(FileExistsError):
            os.mkdir(folder, 0o700 | _RESTORED)
    # Some mounts give every file one owner, so only a folder like /tmp, which all share, is judged.
    if os.lstat(folder).st_uid != os.getuid() and os.stat(parent).st_mode & stat.S_ISVTX:
        message = f"Another user has taken {folder}. Set temporary-directory to a folder of yours."
        raise PermissionError(errno.EACCES, message)


def _mark() -> str:
    # Locks may not reach from one machine to another, so each judges only its own folders.
    return f"-{zlib.crc32(socket.gethostname().encode()):08x}"


def _sweep(parent: str) -> None:
    """Remove this user's folders whose owner on this machine has died."""
    names: list[str] = []
    with contextlib.suppress(OSError):
        names = os.listdir(parent)
    pattern = re.compile(rf"tidemill-(?!logs)[a-z]+-[0-9a-f]{{12}}{_mark()}")
    for name in filter(pattern.fullmatch, names):
        with contextlib.suppress(OSError):
            folder = os.open(
                os.path.join(parent, name), os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW
            )
            try:
                fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
                status = os.fstat(folder)
                if status.st_uid == os.getuid() and not status.st_mode & _RESTORED:
                    shutil.rmtree(os.path.join(parent, name), ignore_errors=True)
            finally:
                os.close(folder)


def _remove(path: str, owner: int, claim: int) -> None:
    if os.getpid() == owner:  # A forked child inherits the finaliser, not the folder.
        _removed.append(path)
        shutil.rmtree(path, ignore_errors=True)
        os.close(claim)
