"""Keeps the garbage collector's pauses short while very many tasks are alive.

A full collection visits every live object, which takes seconds with a million tasks. So once a
process holds many, survivors are frozen at intervals, and thawed when the tasks have gone.
Reference counting frees frozen objects as ever; only cycles among them wait for the thaw.
"""

import contextlib
import gc
from collections.abc import Iterator

_MANY_TASKS = 50_000
_FEW_TASKS = 10_000
_FREEZE_EVERY = 20_000


@contextlib.contextmanager
def collections_paused() -> Iterator[None]:
    """While many objects are built that all stay alive, and that it would visit again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class GcFreezer:
    def __init__(self) -> None:
        self._frozen = False
        self._added = 0

    def update(self, alive: int, added: int = 0) -> None:
        self._added += added
        if alive >= _MANY_TASKS and self._added >= _FREEZE_EVERY and gc.isenabled():
            if not self._frozen:
                gc.collect()
            gc.freeze()
            self._frozen, self._added = True, 0
        elif self._frozen and alive < _FEW_TASKS:
            gc.unfreeze()
            self._frozen = False
