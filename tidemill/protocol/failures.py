"""Exceptions on their way from a task to the client."""

import io
import pickle
import traceback
import types
from typing import Any

from tidemill.model.errors import KilledWorker, SerializationError, Unschedulable
from tidemill.protocol.messages import Failure
from tidemill.protocol.pickling import PROTOCOL, Pickler

_LONGEST_TEXT = 16_000
_LARGEST_PICKLE = 64 * 2**20
_DEEPEST_TRACEBACK = 100
_OWN_ERRORS: dict[str, type[Exception]] = {
    error.__name__: error
    for error in (
        KilledWorker,
        Unschedulable,
        SerializationError,
        RuntimeError,
        OSError,
        TimeoutError,
    )
}


class _ExceptionPickler(Pickler):
    """Keeps tracebacks and causes, without tblib's changes to the whole process's pickling."""

    def reducer_override(self, obj: Any) -> Any:
        from tblib import pickling_support

        if isinstance(obj, BaseException):
            if isinstance(type(obj).__init__, types.FunctionType):
                # Its arguments may differ from ``args``, so tblib rebuilds it without the call.
                return pickling_support.pickle_exception(obj)
            return pickling_support.pickle_exception(obj, builtin_reducers=())
        if isinstance(obj, types.TracebackType):
            return pickling_support.pickle_traceback(_innermost_frames(obj))
        return super().reducer_override(obj)


def _innermost_frames(trace: types.TracebackType) -> types.TracebackType:
    """Pickling recurses once for each frame, which a RecursionError's traceback would not allow."""
    links = [trace]
    while links[-1].tb_next is not None:
        links.append(links[-1].tb_next)
    return links[-_DEEPEST_TRACEBACK:][0]


def summarize(error: BaseException) -> str:
    return "".join(traceback.format_exception_only(error)).strip()[:_LONGEST_TEXT]


def _traceback_text(error: BaseException) -> str:
    return "".join(traceback.format_exception(error))[-_LONGEST_TEXT:]


def serialization_failure(problem: str, cause: BaseException) -> Failure:
    message = f"{problem}: {summarize(cause)}"
    return Failure("SerializationError", message, traceback=_traceback_text(cause))


def out_of_time(walltime: float) -> Failure:
    message = f"it was stopped after its walltime of {walltime:g} s. Give it more, or less to do."
    return Failure("TimeoutError", message)


def _is_control_flow(error: BaseException) -> bool:
    import asyncio  # Most workers never need it.

    return isinstance(error, (SystemExit, KeyboardInterrupt, GeneratorExit, asyncio.CancelledError))


def capture(error: BaseException) -> Failure:
    """Describe an exception that a user's code raised."""
    summary, text = summarize(error), _traceback_text(error)
    if not isinstance(error, Exception) and _is_control_flow(error):
        # Raised as it is, this would end the client's own program or coroutine.
        if isinstance(error, SystemExit):
            message = f"The task called sys.exit({error.code!r}), which raised {summary}."
        else:
            message = f"The task raised {summary}."
        advice = "Return a value or raise an ordinary exception instead."
        return Failure("RuntimeError", f"{message} {advice}", traceback=text)
    file = io.BytesIO()
    try:
        _ExceptionPickler(file, PROTOCOL).dump(error)
        if file.tell() > _LARGEST_PICKLE:
            raise ValueError(f"it takes {file.tell()} bytes, and the limit is {_LARGEST_PICKLE}")
    except BaseException as problem:
        message = f"The task raised {summary}, which could not be pickled: {summarize(problem)}"
        return Failure("SerializationError", message, traceback=text)
    return Failure("raised", summary, file.getvalue(), traceback=text)


def restore(fields: tuple[Any, ...]) -> BaseException:
    """The exception to raise in the client."""
    failure = Failure(*fields)
    if failure.error != "raised":
        error = _OWN_ERRORS[failure.error](failure.message, *failure.details)
    else:
        try:
            raised: BaseException = pickle.loads(failure.pickled)
            return raised
        except Exception as problem:
            error = SerializationError(
                f"The task raised {failure.message}, which could not be unpickled here: "
                f"{summarize(problem)}"
            )
    if failure.traceback:
        error.add_note(f"\nWhere it happened:\n{failure.traceback}")
    return error
