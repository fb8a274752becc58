"""Small things from dask's submodules that libraries import."""

import contextlib
import functools
import importlib.util
import inspect
import logging
import pkgutil
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

import tidemill
from tidemill.protocol.wire.address import reachable_host, split_address
from tidemill.runtime.machine import memory_bytes
from tidemill.worker.task.context import current

_HAS_DASK = importlib.util.find_spec("dask") is not None
# Libraries compare it with dask's own, or with the release that brought a feature.
VERSION: str = importlib.import_module("dask").__version__ if _HAS_DASK else "2026.11.0"
config: dict[str, Any] = importlib.import_module("dask.config").config if _HAS_DASK else {}
LINUX, MACOS, WINDOWS = sys.platform == "linux", sys.platform == "darwin", False
MEMORY_LIMIT = memory_bytes()
CommClosedError = ConnectionError
logger = logging.getLogger("distributed.worker")
import_term = pkgutil.resolve_name


class _ThreadState(threading.local):
    """Libraries tell that they are in a task by whether it has these."""

    @property
    def key(self) -> Any:
        return self.execution_state["worker"].get_current_task()

    @property
    def execution_state(self) -> dict[str, Any]:
        if current.place.thread is None:
            raise AttributeError("This thread is not running a task.")
        return {"worker": current.worker}


thread_state = _ThreadState()


class _Serializers:
    """Libraries register ways to send their objects faster than pickle does, which also works."""

    def register(self, cls: Any, func: Any = None) -> Any:
        return func or (lambda function: function)

    register_lazy = register


dask_serialize = dask_deserialize = _Serializers()


def parse_address(address: str) -> tuple[str, str]:
    scheme, _, location = address.rpartition("://")
    return scheme or "tcp", location


def get_address_host_port(address: str) -> tuple[str, int]:
    return split_address(parse_address(address)[1].partition("/")[0], default_port=0)


def get_address_host(address: str) -> str:
    return get_address_host_port(address)[0]


def get_ip() -> str:
    return reachable_host("0.0.0.0")


def open_port(host: str = "") -> int:
    with socket.create_server((host, 0)) as server:
        return int(server.getsockname()[1])


def log_errors(func: Callable[..., Any] | None = None, /, **_options: Any) -> Any:
    """A context manager, or a decorator, that logs an exception on its way out."""
    if func is None:
        return _LoggingErrors()
    if not inspect.iscoroutinefunction(func):
        return _LoggingErrors()(func)

    @functools.wraps(func)
    async def logged(*args: Any, **kwargs: Any) -> Any:
        with _LoggingErrors():
            return await func(*args, **kwargs)

    return logged


class _LoggingErrors(contextlib.ContextDecorator):
    def __enter__(self) -> None:
        pass

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        if isinstance(error, Exception):
            logging.getLogger("distributed.utils").error("%s", error, exc_info=error)


def _get_global_client() -> Any:
    with contextlib.suppress(ValueError):
        return tidemill.default_client()
    return None


@contextlib.contextmanager
def temp_default_client(client: Any) -> Iterator[None]:
    with client.as_current():
        yield
