"""Attributes of dask's worker that libraries read from ``get_worker()``.

Without the stand-in it lacks them, since programs keep things of their own under such names.
"""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import tidemill
from tidemill.model.status import Status
from tidemill.protocol.wire.address import split_address
from tidemill.worker.task.context import WorkerContext


class _Derived:
    """Unlike a property, it gives way to a value that a task sets."""

    def __init__(self, derive: Callable[[WorkerContext], Any]) -> None:
        self._derive = derive

    def __get__(self, worker: WorkerContext | None, owner: type | None = None) -> Any:
        return self if worker is None else self._derive(worker)


def _host_of(worker: WorkerContext) -> str:
    return split_address(worker.address.rpartition("/")[0])[0]


_ATTRIBUTES: dict[str, Callable[[WorkerContext], Any]] = {
    "client": lambda _: tidemill.get_client(),
    "contact_address": lambda worker: worker.address,
    "host": _host_of,
    "io_loop": lambda _: tidemill.get_client().loop,
    "ip": _host_of,
    "loop": lambda _: tidemill.get_client().loop,
    "scheduler": lambda _: tidemill.get_client().scheduler,
    "state": lambda worker: SimpleNamespace(nthreads=worker.nthreads),
    "status": lambda _: Status.running,
    "worker_address": lambda worker: worker.address,
}


def add_attributes() -> None:
    for name, derive in _ATTRIBUTES.items():
        setattr(WorkerContext, name, _Derived(derive))
