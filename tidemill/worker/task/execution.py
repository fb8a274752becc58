"""The three steps of running a task, each of which turns its faults into an outcome."""

import functools
import pickle
import types
from collections.abc import Callable, Sequence
from typing import Any

from tidemill.model.errors import StagingError
from tidemill.protocol import pickling
from tidemill.protocol.failures import capture, serialization_failure
from tidemill.protocol.messages import FAILED, NOT_READY, STORED, Failure, Outcome
from tidemill.protocol.storage.blobs import blob_path, write_blob


class Aborted(Exception):
    """A task cannot start. The argument is its outcome."""


class Interrupted(BaseException):
    """Raised in a task that has been cancelled or whose walltime is up."""


class Evicted(BaseException):
    """A task's process was signalled to end, so however it exited, it has not finished."""


def load_function(pickled: bytes) -> Any:
    try:
        return pickle.loads(pickled)
    except BaseException as error:
        raise _cannot_unpickle("The task's function", error) from None


def with_previous(inputs: Sequence[Any], previous: Outcome) -> Sequence[Any]:
    """Fill in the input that is the result of the run before, if that was a small value."""
    if type(previous) is not bytes:
        return NOT_READY
    return [previous if each is None else each for each in inputs]


def load_arguments(
    payload: bytes | None, inputs: Sequence[Any] | None, load_blob: Callable[..., Any]
) -> Any:
    """The task's arguments and keywords, with the values of its inputs in place of futures."""
    if inputs:
        pickling.inputs.load = functools.partial(_load_input, inputs, {}, load_blob)
    try:
        if payload is None:
            assert inputs
            return load_blob(*inputs[-1])
        return pickle.loads(payload)
    except Aborted:
        raise
    except BaseException as error:
        if isinstance(error, StagingError):
            raise Aborted(raised(error)) from None
        raise _cannot_unpickle("The task's arguments", error) from None
    finally:
        if inputs:
            del pickling.inputs.load


def _load_input(
    inputs: Sequence[Any], loaded: dict[int, Any], load_blob: Callable[..., Any], index: int
) -> Any:
    """On first use, since a task that only runs after another never needs its value."""
    if index not in loaded:
        each = inputs[index]
        try:
            loaded[index] = pickle.loads(each) if type(each) is bytes else load_blob(*each)
        except Aborted:
            raise
        except BaseException as error:
            raise _cannot_unpickle("One of the task's inputs", error) from None
    return loaded[index]


def _cannot_unpickle(what: str, error: BaseException) -> Aborted:
    problem = f"{what} could not be unpickled on the worker"
    return Aborted((FAILED, serialization_failure(problem, error)))


def raised(error: BaseException) -> Outcome:
    if isinstance(error, Evicted):
        return NOT_READY
    trace = error.__traceback__
    while isinstance(trace, types.TracebackType) and trace.tb_next and _is_ours(trace):
        trace = trace.tb_next
    return (FAILED, capture(error.with_traceback(trace)))


def _is_ours(trace: types.TracebackType) -> bool:
    module = trace.tb_frame.f_globals.get("__name__", "")
    return bool(module.startswith(("tidemill.worker.", "asyncio.")))


def keep(value: Any, limit: int, folder: str, name: str) -> Outcome:
    """A result as it travels: its pickle if that is within the limit, else a blob's details."""
    futures = pickling.carried.futures = []
    try:
        serialized = pickling.serialize(value, limit)
        if futures:
            futures[0]._outlive_run(int(name), futures)
    except BaseException as error:
        problem = f"The task's result, of type {type(value).__name__}, could not be pickled"
        return (FAILED, serialization_failure(problem, error))
    finally:
        pickling.carried.futures = None
    if isinstance(serialized, bytes):
        return serialized
    try:
        nbytes = write_blob(blob_path(folder, name), serialized)
    except OSError as error:
        return (FAILED, Failure("OSError", str(error)))
    return (STORED, name, nbytes, pickling.pickled_type(value))
