"""Files of deleted values, kept for a moment so that new values can take over their memory.

Writing over pages that the kernel already has is several times faster than having it find new ones.
The store puts a file aside, under a name that tells its size, and any worker may claim it.
"""

import contextlib
import fcntl
import os
import signal
import stat
import time
from collections import deque

_FOLDER = ".spare"
_SMALLEST = 2**17  # For less, claiming costs as much as it saves.
_MOST = 64
_KEPT_SECONDS = 1.0
_WORST_FIT = 8


class Spares:
    def __init__(self, store: str) -> None:
        self.most_bytes = 0
        self._folder = os.path.join(store, _FOLDER)
        self._offered: deque[tuple[float, str, int]] = deque()  # When, which, and its size.

    def take_over(self, path: str) -> bool:
        """Put a file aside or delete it. False if it is to be deleted as usual."""
        try:
            status = os.lstat(path)
            if not (stat.S_ISREG(status.st_mode) and _SMALLEST <= status.st_size < self.most_bytes):
                return False
            os.rename(path, draft := f"{path}.part")  # From now on nobody can open it.
            if not _is_unused(draft):
                return False
            with contextlib.suppress(FileExistsError):
                os.mkdir(self._folder)
            name = f"{status.st_size}-{os.path.basename(path)}"
            os.rename(draft, os.path.join(self._folder, name))
        except OSError:
            return False
        self._offered.append((time.monotonic(), name, status.st_size))
        self._trim()
        return True

    def expire(self) -> None:
        if self._offered:
            while self._offered and self._offered[0][0] < time.monotonic() - _KEPT_SECONDS:
                self._drop_oldest()
            with contextlib.suppress(OSError):  # Some are left.
                os.rmdir(self._folder)

    def _trim(self) -> None:
        while len(self._offered) > _MOST or sum(n for *_, n in self._offered) > self.most_bytes:
            self._drop_oldest()

    def _drop_oldest(self) -> None:
        with contextlib.suppress(FileNotFoundError):  # It has been claimed.
            os.unlink(os.path.join(self._folder, self._offered.popleft()[1]))


def _is_unused(path: str) -> bool:
    """Whether it has no other name, and no process has it open or mapped.

    The kernel grants a write lease only then. Where there are no leases, no file is used twice.
    """
    if not hasattr(fcntl, "F_SETLEASE"):
        return False
    descriptor = os.open(path, os.O_RDONLY | os.O_NOFOLLOW)
    try:
        # Should anyone open it just now, the usual SIGIO would end this process.
        fcntl.fcntl(descriptor, fcntl.F_SETSIG, signal.SIGURG)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        fcntl.fcntl(descriptor, fcntl.F_SETLEASE, fcntl.F_UNLCK)
        return os.fstat(descriptor).st_nlink == 1
    finally:
        os.close(descriptor)


def claim_spare(draft: str, nbytes: int) -> bool:
    """Give this path to the spare file beside it whose size is nearest, if there is one."""
    if nbytes < _SMALLEST:
        return False
    folder = os.path.join(os.path.dirname(draft), _FOLDER)
    try:
        ratios = {name: int(name.partition("-")[0]) / nbytes for name in os.listdir(folder)}
    except (OSError, ValueError):
        return False
    for misfit, name in sorted((max(ratio, 1 / ratio), name) for name, ratio in ratios.items()):
        if misfit > _WORST_FIT:
            break
        with contextlib.suppress(FileNotFoundError):  # Another worker was quicker.
            os.rename(os.path.join(folder, name), draft)
            return True
    return False
