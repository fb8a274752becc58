"""The values of many futures."""

import pickle
from collections.abc import Callable, Sequence
from typing import Any

from tidemill.client.future import Future, unpickle, value_of
from tidemill.client.futures.nesting import (
    SKIPPED,
    futures_behind,
    is_list_of_futures,
    replace_futures,
)
from tidemill.client.session.states import IS_CANCELLED, IS_ERROR
from tidemill.client.session.waiting import Waiter
from tidemill.runtime import stand_in


async def gather(
    structure: Any, skip_errors: bool, waiter: Waiter, compute: Callable[[Any], Any]
) -> Any:
    """The values in the same shape. ``compute`` makes a future of a dask collection."""
    if is_list_of_futures(structure):
        # Each further list of a million futures would lengthen the garbage collector's pauses.
        flat = structure if waiter.blocking else structure.copy()
        values = await values_of(flat, skip_errors, waiter)
        return [each for each in values if each is not SKIPPED] if skip_errors else values
    structure = replace_futures(  # Iterators become lists, and persisted collections futures.
        structure,
        lambda future: future,
        lambda each: compute(each) if not stand_in.is_installed and futures_behind(each) else each,
    )
    futures: list[Future] = []
    replace_futures(structure, futures.append)
    found = dict(zip(futures, await values_of(futures, skip_errors, waiter), strict=True))
    if stand_in.is_installed:  # dask leaves out only the items of an outermost list.
        if type(structure) is list:
            structure = [
                e for e in structure if not isinstance(e, Future) or found[e] is not SKIPPED
            ]
        found = {future: None if each is SKIPPED else each for future, each in found.items()}
    gathered = replace_futures(structure, found.__getitem__)
    return None if gathered is SKIPPED else gathered


async def values_of(futures: Sequence[Future], skip_errors: bool, waiter: Waiter) -> list[Any]:
    """The values in order. The first failure is raised as soon as it is known."""
    await waiter.futures(futures, stop_on_error=not skip_errors)
    if not skip_errors:
        for future in futures:
            if type(future._state.outcome) is not bytes and future._state.has_no_value:
                await value_of(future, waiter)
    values = []
    for future in futures:
        outcome = future._state.outcome
        try:
            if outcome and type(outcome) is bytes:
                values.append(unpickle(future, pickle.loads, outcome))
            else:
                values.append(await value_of(future, waiter))
        except BaseException as error:
            failed = future._state.status is IS_ERROR or future._state.status is IS_CANCELLED
            if not (skip_errors and failed) or isinstance(error, KeyboardInterrupt):
                raise
            values.append(SKIPPED)
    return values
