"""Under a raised recursion limit, Python 3.11's pickler overflows the stack rather than raise."""

import contextlib
import pickle
import resource
import sys
import threading

_BYTES_PER_LEVEL = 200
_ALWAYS_SAFE = 5000
_MAIN_STACK, _THREAD_STACK = 8 * 2**20, 2 * 2**20  # Where there is no limit, threads get little.
_turn = threading.RLock()


def dump_within_the_stack(pickler: pickle.Pickler, value: object) -> None:
    if sys.getrecursionlimit() <= _ALWAYS_SAFE or sys.version_info >= (3, 12):
        pickler.dump(value)
        return
    stack, _ = resource.getrlimit(resource.RLIMIT_STACK)
    if stack == resource.RLIM_INFINITY:
        is_main = threading.current_thread() is threading.main_thread()
        stack = _MAIN_STACK if is_main else _THREAD_STACK
    with _turn:
        before = sys.getrecursionlimit()
        with contextlib.suppress(RecursionError):  # The caller is deeper than that already.
            sys.setrecursionlimit(min(before, stack // _BYTES_PER_LEVEL))
        try:
            pickler.dump(value)
        finally:
            sys.setrecursionlimit(before)
