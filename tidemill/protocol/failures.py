"""Exceptions on their way from a task to the client."""

import contextlib
import os
import re
import traceback
from types import CodeType
from typing import Any

from tidemill.model.errors import KilledWorker, SerializationError, Unschedulable
from tidemill.protocol.exceptions import LONGEST_TEXT, dump_exception, load_exception, text_of
from tidemill.protocol.messages import Failure
from tidemill.protocol.stacks import OWN_FOLDER, STANDARD_FOLDER

_LONGEST_PART = 4000
# Also code that a library has generated, and compiled modules, whose files have relative paths.
_IN_A_LIBRARY = re.compile(
    rf"/(site|dist)-packages/|^{re.escape(STANDARD_FOLDER)}|^<(frozen|string>)|\.(pyx|pxi|c)$"
)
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
    """It begins with the exception's name."""
    if not isinstance(error, SyntaxError):  # That would begin with the text that was at fault.
        with contextlib.suppress(Exception):  # It reads attributes, which the class may compute.
            return "".join(traceback.format_exception_only(error)).strip()[:LONGEST_TEXT]
    return f"{type(error).__name__}: {text_of(error)}"


def _traceback_text(error: BaseException) -> str:
    """A long message must not crowd out the frames."""
    try:
        parts = (_shortened(part, _LONGEST_PART) for part in traceback.format_exception(error))
        return _shortened("".join(parts), LONGEST_TEXT)
    except Exception:
        return summarize(error)


def _shortened(text: str, most: int) -> str:
    if len(text) <= most:
        return text
    half = most // 2 - 50
    return f"{text[:half]}\n[{len(text) - 2 * half:,} characters are left out]\n{text[-half:]}"


def _users_line(error: BaseException) -> str:
    """If all its frames are in installed packages, the task's own function stands for the user."""
    trace = BaseException.__dict__["__traceback__"].__get__(error)
    frames = [(frame.f_code, line) for frame, line in traceback.walk_tb(trace)]
    outside = [each for each in frames if not each[0].co_filename.startswith(OWN_FOLDER)]
    own = [each for each in outside if not _IN_A_LIBRARY.search(each[0].co_filename)]
    if not outside:
        return ""
    code, line = own[-1] if own else next((e for e in outside if not _is_dasks(e[0])), outside[-1])
    return f"{code.co_filename}, line {line}, in {code.co_name}"


def _is_dasks(code: CodeType) -> bool:
    return f"{os.sep}dask{os.sep}" in code.co_filename


def _gist(error: BaseException) -> str:
    from tidemill.model.commands import CommandFailed, describe_exit  # It is slow to import.

    if type(error) is not CommandFailed:
        return ""
    lines = [line for line in map(str.strip, str(error.stderr).splitlines()) if line]
    return f"The command {describe_exit(error.returncode)}: {''.join(lines[-1:])}".removesuffix(
        ": "
    )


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
    summary, text, place = summarize(error), _traceback_text(error), _users_line(error)
    if not isinstance(error, Exception) and _is_control_flow(error):
        # Raised as it is, this would end the client's own program or coroutine.
        if isinstance(error, SystemExit):
            message = f"The task called sys.exit({error.code!r}), which raised {summary}."
        else:
            message = f"The task raised {summary}."
        advice = "Return a value or raise an ordinary exception instead."
        return Failure("RuntimeError", f"{message} {advice}", traceback=text, place=place)
    try:
        pickled = dump_exception(error)
    except BaseException as problem:
        message = f"The task raised {summary}, which could not be pickled: {summarize(problem)}"
        return Failure("SerializationError", message, traceback=text, place=place)
    return Failure("raised", summary, pickled, (), text, place, _gist(error))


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
