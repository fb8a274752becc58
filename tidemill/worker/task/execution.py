"""How the faults of loading and running a task become its outcome."""

import pickle
import sys
import types
from typing import Any

from tidemill.model.errors import Reschedule, StagingError
from tidemill.protocol.failures import capture, serialization_failure
from tidemill.protocol.messages import FAILED, NOT_READY, RESCHEDULED, Outcome


class Aborted(Exception):
    """A task cannot start. The argument is its outcome."""


class NeedsOwnProcess(Exception):
    """A task's function cannot be loaded beside what its worker has imported."""


class Interrupted(BaseException):
    """Raised in a task that has been cancelled or whose walltime is up."""


class Evicted(BaseException):
    """A task's process was signalled to end, so however it exited, it has not finished."""


def load_function(pickled: bytes) -> Any:
    try:
        return pickle.loads(pickled)
    except NeedsOwnProcess:
        raise
    except BaseException as error:
        raise cannot_unpickle("The task's function", error) from None


def load_arguments(payload: bytes) -> Any:
    """The task's arguments and keywords. ``pickling.inputs`` gives the values of its futures."""
    try:
        return pickle.loads(payload)
    except Aborted:
        raise
    except BaseException as error:
        if isinstance(error, StagingError):
            raise Aborted(raised(error)) from None
        raise cannot_unpickle("The task's arguments", error) from None


def cannot_unpickle(what: str, error: BaseException) -> Aborted:
    problem = f"{what} could not be unpickled on the worker"
    return Aborted((FAILED, serialization_failure(problem, error)))


def raised_by_task(error: BaseException) -> Outcome:
    dasks = getattr(sys.modules.get("distributed.exceptions"), "Reschedule", Reschedule)
    return (RESCHEDULED,) if isinstance(error, (Reschedule, dasks)) else raised(error)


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
