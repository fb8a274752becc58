"""Exceptions on their way from a task to the client."""

import traceback
from typing import Any

from tidemill.model.errors import KilledWorker, SerializationError, Unschedulable
from tidemill.protocol.exceptions import LONGEST_TEXT, dump_exception, load_exception, text_of
from tidemill.protocol.messages import Failure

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


def summarize(error: BaseException) -> str:
    try:
        return "".join(traceback.format_exception_only(error)).strip()[:LONGEST_TEXT]
    except Exception:  # It reads attributes, which the exception's class may compute.
        return f"{type(error).__name__}: {text_of(error)}"


def _traceback_text(error: BaseException) -> str:
    try:
        return "".join(traceback.format_exception(error))[-LONGEST_TEXT:]
    except Exception:
        return summarize(error)


def raisable(error: BaseException) -> BaseException:
    """What to raise for a task's exception. Some would pass for the end of the caller's loop."""
    if not isinstance(error, (StopIteration, StopAsyncIteration)):
        return error
    loud = RuntimeError(
        f"The task raised {summarize(error)}, which would end a loop here in silence. "
        "Look for a next() without a default."
    )
    loud.__cause__ = error
    return loud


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
    try:
        pickled = dump_exception(error)
    except BaseException as problem:
        message = f"The task raised {summary}, which could not be pickled: {summarize(problem)}"
        return Failure("SerializationError", message, traceback=text)
    return Failure("raised", summary, pickled, traceback=text)


def restore(fields: tuple[Any, ...]) -> BaseException:
    """The exception to raise in the client."""
    failure = Failure(*fields)
    if failure.error != "raised":
        error = _OWN_ERRORS[failure.error](failure.message, *failure.details)
    else:
        try:
            return load_exception(failure.pickled)
        except Exception as problem:
            error = SerializationError(
                f"The task raised {failure.message}, which could not be unpickled here: "
                f"{summarize(problem)}"
            )
    if failure.traceback:
        error.add_note(f"\nWhere it happened:\n{failure.traceback}")
    return error
