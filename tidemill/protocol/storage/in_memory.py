"""Folders whose files take memory, as /tmp does on nodes that have no disk."""

import asyncio
import contextlib
import os
import time

NOTABLE_SHARE = 0.1  # Of the memory. Below it the user is not troubled.
_IN_MEMORY = (b"tmpfs", b"ramfs", b"rootfs", b"devtmpfs")
_RESTS_FOR_EACH_WALK = 20


def is_in_memory(folder: str) -> bool:
    """By the kernel's table. psutil's touches every mount, and would hang on a stale one."""
    with contextlib.suppress(OSError), open("/proc/self/mountinfo", "rb") as table:
        device = os.stat(folder).st_dev
        number = b"%d:%d" % (os.major(device), os.minor(device))
        for fields in map(bytes.split, table):
            if fields[2] == number:
                return fields[fields.index(b"-", 6) + 1] in _IN_MEMORY
    return False


class FolderMeter:
    def __init__(self, folder: str, interval: float) -> None:
        self._folder = folder
        self._interval = interval
        self._cost = 0.0  # Seconds that the last walk took.

    async def next_size(self) -> int:
        """The bytes that its files take, after the interval, or later if there are many."""
        await asyncio.sleep(max(self._interval, _RESTS_FOR_EACH_WALK * self._cost))
        return await asyncio.to_thread(self._walk)

    def _walk(self) -> int:
        stored, began = 0, time.thread_time()
        for parent, _, names in os.walk(self._folder):
            for name in names:
                with contextlib.suppress(OSError):
                    stored += os.lstat(os.path.join(parent, name)).st_blocks * 512
        self._cost = time.thread_time() - began
        return stored
