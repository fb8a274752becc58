"""What a worker does with one of joblib's batches."""

import time
from collections.abc import Callable, Sequence
from typing import Any

import joblib

from tidemill.model.extras import check_version

check_version("joblib", "The back end 'tidemill'")  # On workers as in the user's program.

Call = tuple[Callable[..., Any], Sequence[Any], dict[str, Any]]

# Below this depth of nesting, ``n_jobs`` has no effect.
_DEEPEST_ON_CLUSTER = 1


def run_batch(calls: Sequence[Call], nesting_level: int) -> tuple[list[Any], float]:
    """The results, and the seconds that they took."""
    backend = "tidemill" if nesting_level <= _DEEPEST_ON_CLUSTER else "sequential"
    # With n_jobs=1, only code that asks for more jobs leaves this task.
    with joblib.parallel_config(backend, n_jobs=1, nesting_level=nesting_level):
        began = time.perf_counter()
        values = [function(*args, **kwargs) for function, args, kwargs in calls]
        return values, time.perf_counter() - began
