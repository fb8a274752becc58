"""Running a task in the client's own process."""

import asyncio
import concurrent.futures
import inspect
import pickle
from collections.abc import Callable, Sequence
from typing import Any

from tidemill.client.base import ClientBase
from tidemill.client.future import Future, load_for, value_of
from tidemill.client.interface import ClientInterface
from tidemill.client.session import bulk
from tidemill.client.session.waiting import Waiter
from tidemill.model.errors import FutureCancelledError
from tidemill.protocol import pickling
from tidemill.protocol.connections.debugging import ReadRecipe, Recipe
from tidemill.protocol.messages import STORED
from tidemill.protocol.storage.blobs import bounds_of_part, read_blob
from tidemill.runtime.loops import running_loop
from tidemill.worker.task.setup import snapshots

Call = tuple[Callable[..., Any], Sequence[Any], dict[str, Any]]


async def rebuild(client: ClientBase, future: Future, waiter: Waiter, *, of_cause: bool) -> Call:
    """The task's function and arguments. Large inputs that were released are computed again."""
    earlier = None
    while True:
        answer = client._ask(ReadRecipe(future.key, of_cause))
        recipe = Recipe(*await waiter.answer(answer, "the scheduler"))
        try:
            return await _load(recipe, future.client, waiter)
        except FutureCancelledError:  # It may have finished meanwhile, and let go of its inputs.
            if recipe == earlier:
                raise
            earlier = recipe


async def _load(recipe: Recipe, owner: ClientInterface, waiter: Waiter) -> Call:
    _, function, payload, inputs, parts = recipe
    reads = [(None,) if read is None else read for read in parts or [None] * len(inputs)]
    futures = {
        index: Future(given[0], owner)
        for index, given in enumerate(inputs)
        if reads[index] and not isinstance(given, bytes)
    }
    values: dict[tuple[int, int | None], Any] = {}
    for index, given in enumerate(inputs):
        for part in reads[index]:
            if isinstance(given, bytes):
                values[index, part] = _from_pickle(owner, given, part)
            else:
                values[index, part] = await _from_future(futures[index], part, waiter)
    pickling.inputs.load = lambda index, part: values[index, part]
    try:
        with snapshots.ignored():
            args, kwargs = load_for(owner, pickle.loads, payload)
            return load_for(owner, pickle.loads, function), args, kwargs or {}
    finally:
        del pickling.inputs.load


def call_now(call: Call) -> Any:
    function, args, kwargs = call
    value = function(*args, **kwargs)
    if not inspect.iscoroutine(value):
        return value
    if running_loop() is None:
        return asyncio.run(value)
    with concurrent.futures.ThreadPoolExecutor(1) as thread:  # As in a notebook.
        return thread.submit(asyncio.run, value).result()


async def call_and_await(call: Call) -> Any:
    function, args, kwargs = call
    value = function(*args, **kwargs)
    return await value if inspect.iscoroutine(value) else value


def _from_pickle(client: ClientInterface, pickled: bytes, part: int | None) -> Any:
    value = load_for(client, pickle.loads, pickled)
    return value if part is None else load_for(client, pickle.loads, value[part])


async def _from_future(future: Future, part: int | None, waiter: Waiter) -> Any:
    while part is not None:
        await waiter.futures([future])
        if isinstance(outcome := future._state.outcome, bytes):
            return _from_pickle(future.client, outcome, part)
        if outcome[0] != STORED:
            break  # Reading it raises why there is no value.
        if file := await bulk.open_result(
            future.client._session, future._state, outcome[1], waiter
        ):
            with file:
                return read_blob(file, bounds_of_part(file, part)[0])
    return await value_of(future, waiter)
