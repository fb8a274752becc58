"""Has the C library keep freed memory for the next task, within a share of the worker's limit.

Left alone, glibc gives an array's memory back as each task ends, and the next one faults it all in
again. That can take longer than the tasks themselves.
"""

import contextlib
import os

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_SHARE_KEPT = 0.1
_MOST_KEPT = 128 * 2**20  # For each thread.
_LARGEST_FROM_THE_HEAP = 32 * 2**20  # glibc allows no more.


def keep_freed_memory(memory_limit: int, nthreads: int) -> None:
    if any(name.startswith(("MALLOC_", "GLIBC_TUNABLES")) for name in os.environ):
        return
    kept = min(int(_SHARE_KEPT * memory_limit / nthreads) or _MOST_KEPT, _MOST_KEPT)
    with contextlib.suppress(ImportError, AttributeError):  # Another C library.
        import ctypes

        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, min(kept // 2, _LARGEST_FROM_THE_HEAP))
        mallopt(_M_TRIM_THRESHOLD, kept)
