"""Has dask build graphs that a Tidemill client can run."""

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

from tidemill.client.client import Client, chosen_clients, default_clients
from tidemill.integrations.dask.rechunking import Chunks, plan_rechunk
from tidemill.runtime.imports import when_imported
from tidemill.runtime.patches import Patch

_METHODS = (("dataframe", "shuffle"), ("array", "rechunk"))


class _Building(threading.local):
    client: Client | None = None


building = _Building()


class _TasksOnly(dict[str, Any]):
    """A section of dask's settings whose method stays "tasks", whatever the user sets.

    dask reads the method as a collection is built, long before any scheduler could step in.
    """

    def __init__(self, section: dict[str, Any]) -> None:
        super().__init__(section, method="tasks")
        self._original = self._wished = section.get("method")

    def __setitem__(self, name: str, value: Any) -> None:
        if name == "method":  # Leaving ``with dask.config.set`` puts back the "tasks" that it saw.
            self._wished = self._original if value == "tasks" else value
        else:
            super().__setitem__(name, value)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (self.as_wished(),)

    def as_wished(self) -> dict[str, Any]:
        return {**self, "method": self._wished}


class _Methods:
    """Shuffling and rechunking use tasks while any client is the default, or builds a graph."""

    def __init__(self) -> None:
        self.lock = threading.RLock()  # For all our changes to dask's settings.
        self.builders = 0

    @property
    def are_ours(self) -> bool:
        return bool(default_clients or chosen_clients) or self.builders > 0

    def update(self) -> None:
        config = Patch("dask.config:config").current
        should_pin = self.are_ours
        for library, name in _METHODS:
            section = config.setdefault(library, {}).setdefault(name, {})
            if should_pin != (is_pinned := isinstance(section, _TasksOnly)):
                config[library][name] = section.as_wished() if is_pinned else _TasksOnly(section)


methods = _Methods()


def _plan_rechunks() -> None:
    patch = Patch("dask.array.rechunk:plan_rechunk")
    dasks = patch.current

    def plan(
        old_chunks: Chunks, new_chunks: Chunks, itemsize: int, *args: Any, **kwargs: Any
    ) -> Any:
        if methods.are_ours and not any((*args, *kwargs.values())):  # Else the user has a plan.
            return plan_rechunk(old_chunks, new_chunks, itemsize)
        return dasks(old_chunks, new_chunks, itemsize, *args, **kwargs)

    patch.replace(plan)


when_imported("dask.array.rechunk", _plan_rechunks)


@contextlib.contextmanager
def building_for(client: Client) -> Iterator[None]:
    """While dask optimises for a client, which need not be the default one."""
    outer, building.client = building.client, client
    with methods.lock:
        methods.builders += 1
        methods.update()
    try:
        yield
    finally:
        building.client = outer
        with methods.lock:
            methods.builders -= 1
            methods.update()
