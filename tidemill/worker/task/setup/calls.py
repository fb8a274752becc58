"""Calls beside the tasks: those of ``client.run``, and those that set a worker up."""

import functools
import inspect
import pickle
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

from tidemill.model.arguments import parameters_of
from tidemill.worker.task import forks
from tidemill.worker.task.class_versions import ClassScope
from tidemill.worker.task.context import get_worker

Function = TypeVar("Function", bound=Callable[..., Any])
StartThread: TypeAlias = Callable[[Callable[[], None], str], None]


def prepares_process(function: Function) -> Function:
    """Mark a call that a worker's sidecars must repeat.

    It replaces earlier calls into the same module, of those with the same name as their first
    argument if it has one.
    """
    function._prepares_process = True  # type: ignore[attr-defined]
    return function


def make_call(pickled: bytes, start_thread: StartThread | None = None) -> Any:
    load = functools.partial(pickle.loads, pickled)
    scope = ClassScope(get_worker()._classes, prepares=True)
    try:
        return _call(pickled, scope.settle(load(), load), start_thread)
    finally:
        scope.release()


def _call(
    pickled: bytes, call: tuple[Any, Any, Any, bool], start_thread: StartThread | None
) -> Any:
    function, args, kwargs, wait = call
    with forks.ChildrenExit():
        if getattr(function, "_prepares_process", None) is True:
            return _prepare(pickled, function, args)
        if "dask_worker" in parameters_of(function):
            kwargs["dask_worker"] = get_worker()
        value = function(*args, **kwargs)
    if not inspect.iscoroutine(value):
        return value
    from tidemill.worker.task.event_loop import run_coroutine  # Most workers never need asyncio.

    if wait or start_thread is None:
        return run_coroutine(value)
    start_thread(functools.partial(_log_failure, run_coroutine, value), "call")
    return None


def _prepare(pickled: bytes, function: Any, args: Any) -> Any:
    preparations = get_worker()._preparations
    label = (function.__module__, args[0] if args and isinstance(args[0], str) else "")
    preparations.pop(label, None)  # It goes last.
    preparations[label] = pickled
    try:
        return function(*args)
    except BaseException:
        if preparations.get(label) is pickled:
            del preparations[label]
        raise


def _log_failure(run: Callable[[Any], Any], coroutine: Any) -> None:
    import logging

    try:
        run(coroutine)
    except Exception:
        logging.getLogger("tidemill.worker").exception("A coroutine from client.run failed")
    except BaseException:  # It was cancelled, as it is when the worker closes.
        pass
