"""One call of an app, on a worker."""

import functools
import inspect
import pickle
from typing import Any

from parsl.app.errors import RemoteExceptionWrapper

from tidemill.integrations.parsl import bash, files
from tidemill.worker.task.context import current

_load = functools.lru_cache(maxsize=128)(pickle.loads)


def call_app(
    pickled: bytes, is_bash: bool, args: Any, kwargs: dict[str, Any], folder: str, runs_once: bool
) -> Any:
    """``folder`` is where the user's program was when it submitted the task."""
    with files.staged(args, kwargs, folder, is_bash):
        if is_bash:
            bash.setting.folder, bash.setting.runs_once = folder, runs_once
        elif current.grant is not None and current.grant.ranks:
            from tidemill.worker.programs.mpi.functions import call_on_ranks

            return call_on_ranks(current.grant, _call_on_a_rank, (pickled, args, kwargs), None)
        return _unwrap(_load(pickled)(*args, **kwargs))


def takes_communicator(function: Any, args: Any = ()) -> bool:
    try:
        signature = inspect.signature(function)
        given = signature.bind_partial(*args).arguments
    except (TypeError, ValueError):
        return False
    return "comm" in signature.parameters and "comm" not in given


def _call_on_a_rank(pickled: bytes, args: Any, kwargs: dict[str, Any], comm: Any) -> Any:
    function = _load(pickled)
    if kwargs.get("comm") is None and takes_communicator(function, args):
        kwargs["comm"] = comm
    return _unwrap(function(*args, **kwargs))


def _unwrap(value: Any) -> Any:
    """Parsl returns an app's exception. Raised, it stops the other ranks and publishes nothing."""
    if isinstance(value, RemoteExceptionWrapper):
        raise value.e_value
    return value
