"""Turning futures into values and exceptions."""

from __future__ import annotations

import pickle
import threading
from collections.abc import Callable, Sequence
from types import TracebackType
from typing import TYPE_CHECKING, Any

from tidemill.client.session import bulk
from tidemill.client.session.states import IS_CANCELLED, IS_ERROR, IS_FINISHED, IS_PENDING, LOCK
from tidemill.client.session.waiting import Waiter
from tidemill.model.errors import FutureCancelledError
from tidemill.protocol.failures import raisable, restore, serialization_failure
from tidemill.protocol.messages import CANCELLED, FAILED, STORED, Outcome
from tidemill.protocol.storage.blobs import read_blob

if TYPE_CHECKING:
    from tidemill.client.client import Client
    from tidemill.client.future import Future

SKIPPED = object()


class _Reading(threading.local):
    client: Client | None = None


reading = _Reading()


async def value_of(future: Future, waiter: Waiter) -> Any:
    state = future._state
    while True:
        if state.status is IS_PENDING:
            await waiter.futures([future])
        outcome = state.outcome
        if state.status is IS_FINISHED and isinstance(outcome, bytes):
            return _unpickle(future, pickle.loads, outcome)
        if isinstance(outcome, bytes):
            continue
        if outcome[0] in (FAILED, CANCELLED):
            raise raisable(_error(future, outcome))
        if outcome[0] == STORED and (file := await bulk.open_result(future, outcome[1], waiter)):
            with file:
                return _unpickle(future, read_blob, file)


async def values_of(futures: Sequence[Future], skip_errors: bool, waiter: Waiter) -> list[Any]:
    """The values in order. The first failure is raised as soon as it is known."""
    await waiter.futures(futures, stop_on_error=not skip_errors)
    if not skip_errors:
        for future in futures:
            if future._state.status is IS_ERROR or future._state.status is IS_CANCELLED:
                await value_of(future, waiter)
    values = []
    for future in futures:
        outcome = future._state.outcome
        try:
            if outcome and type(outcome) is bytes:
                values.append(_unpickle(future, pickle.loads, outcome))
            else:
                values.append(await value_of(future, waiter))
        except BaseException as error:
            failed = future._state.status is IS_ERROR or future._state.status is IS_CANCELLED
            if not (skip_errors and failed) or isinstance(error, KeyboardInterrupt):
                raise
            values.append(SKIPPED)
    return values


async def exception_of(future: Future, waiter: Waiter) -> BaseException | None:
    while True:
        await waiter.futures([future])
        with LOCK:
            status, outcome = future._state.status, future._state.outcome
        if status is IS_CANCELLED:
            raise _error(future, outcome)
        if status is not IS_PENDING:
            return _error(future, outcome) if status is IS_ERROR else None


async def traceback_of(future: Future, waiter: Waiter) -> TracebackType | None:
    error = await exception_of(future, waiter)
    return None if error is None else error.__traceback__


def _error(future: Future, outcome: Outcome) -> BaseException:
    assert not isinstance(outcome, bytes)
    if outcome[0] == CANCELLED:
        return FutureCancelledError(f"Task {future.key!r} was cancelled: {outcome[1]}.")
    return restore(outcome[1])


def load_for(client: Client, load: Callable[[Any], Any], source: Any) -> Any:
    """Futures in the value become futures of this client."""
    reading.client = client
    try:
        return load(source)
    finally:
        reading.client = None


def _unpickle(future: Future, load: Callable[[Any], Any], source: Any) -> Any:
    try:
        return load_for(future.client, load, source)
    except (Exception, SystemExit) as error:
        problem = f"The result of {future.key!r} could not be unpickled in the client"
        failure = serialization_failure(problem, error)
    with LOCK:
        future._state.settle((FAILED, failure))
    raise restore(failure)
