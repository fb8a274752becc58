"""dask's settings while a Tidemill client is the default, so that ``compute()`` runs on it.

This loads with any version of dask, which pandas or xarray may have imported unasked.
"""

import os
import threading
from typing import Any, NoReturn

from tidemill.client.client import chosen_clients, default_clients
from tidemill.integrations.dask.building import methods
from tidemill.model.extras import describe_too_old
from tidemill.runtime.patches import Patch


class _Refusal:
    """The scheduler of a dask that is too old, which would else compute in the user's program."""

    def __init__(self, problem: str) -> None:
        self._problem = problem

    def __call__(self, *_: Any, **__: Any) -> NoReturn:
        raise ImportError(
            f"{self._problem}\nTo compute in this program instead, pass scheduler='threads'."
        )

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()  # Another process that inherits dask's settings has no client.


class _Setting:
    """dask's choice of scheduler."""

    def __init__(self) -> None:
        self._clients = 0
        self._before: Any = None

    def update(self, clients: int) -> None:
        """A new default client replaces the user's scheduler, but not one that is set later."""
        config = Patch("dask.config:config").current
        if clients > self._clients and config.get("scheduler") is not SCHEDULER:
            self._before, config["scheduler"] = config.get("scheduler"), SCHEDULER
        elif not clients and config.get("scheduler") is SCHEDULER:
            config["scheduler"] = self._before
            if self._before is None:
                del config["scheduler"]
        self._clients = clients


def _choose_scheduler() -> object:
    if problem := describe_too_old("dask", "Computing a dask collection on Tidemill"):
        return _Refusal(problem)
    from tidemill.integrations.dask import scheduler

    return scheduler.SCHEDULER


SCHEDULER = _choose_scheduler()
_setting = _Setting()


def update() -> None:
    with methods.lock:
        _setting.update(len(default_clients) + len(chosen_clients))
        if not isinstance(SCHEDULER, _Refusal):
            methods.update()


def _forget_after_fork() -> None:
    """The child has a copy of the client, but not its threads."""
    methods.lock, methods.builders = threading.RLock(), 0
    default_clients.clear()
    chosen_clients.clear()
    update()


os.register_at_fork(after_in_child=_forget_after_fork)
