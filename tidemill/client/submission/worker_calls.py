"""Calls that run in every worker, beside its tasks, and what comes back from them."""

import pickle
from typing import Any

from tidemill.client.submission.packing import dumps_for_workers
from tidemill.protocol.failures import raisable, restore, serialization_failure


def pickled_call(function: Any, args: Any, kwargs: Any = None, wait: bool = True) -> bytes:
    try:
        return dumps_for_workers((function, args, kwargs or {}, wait))
    except Exception as error:
        raise restore(serialization_failure("The call could not be pickled", error)) from error


def statuses(outcomes: dict[str, Any], **details: Any) -> dict[str, Any]:
    return {address: {"status": "OK", **details} for address in run_results("raise", (), outcomes)}


def run_results(on_error: str, unknown: Any, outcomes: dict[str, Any]) -> dict[str, Any]:
    if unknown:
        raise ValueError(f"No worker has the address, name or host {unknown[0]!r}.")
    values = {}
    for address, outcome in outcomes.items():
        if isinstance(outcome, bytes):
            values[address] = pickle.loads(outcome)
            continue
        error = restore(outcome[1]) if outcome else OSError(f"The worker {address} has gone.")
        if on_error == "raise":
            raise raisable(error)
        if on_error == "return":
            values[address] = error
    return values
