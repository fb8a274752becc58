"""What ``dask.config.set`` has changed in this process, for workers to take over."""

import copy
import sys
from collections.abc import Iterator, Mapping
from typing import Any

# These say where a collection is computed, which in a task is a question of its own.
_STAY_HERE = ("scheduler", "get", "pool")
_ABSENT = object()


def dask_changes() -> dict[str, Any]:
    """By dotted key, and without what files and variables say: a worker may have its own."""
    dask = sys.modules.get("dask.config")
    if dask is None or not hasattr(dask, "collect"):
        return {}
    defaults, variables = dask.merge(*dask.defaults), dask.collect_env()
    try:
        written = dask.collect()
    except ValueError:  # A file has been spoilt since dask read it.
        written = variables

    def was_set(key: str, value: Any) -> bool:
        default, in_writing, in_variable = (
            dask.get(key, _ABSENT, config=each) for each in (defaults, written, variables)
        )
        # A variable may be newer than the import of dask, which then still has its default.
        has_default = in_writing is _ABSENT or in_variable is not _ABSENT
        return not (_is_same(value, in_writing) or (has_default and _is_same(value, default)))

    return {
        key: value
        for key, value in _leaves(dask.config)
        if key.partition(".")[0] not in _STAY_HERE and was_set(key, value)
    }


def _leaves(section: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    # A copy is as the user set it, also of a section in which Tidemill has pinned a value.
    for name, value in copy.copy(section).items():
        names = list(value) if isinstance(value, dict) else []
        if names and all(isinstance(each, str) and "." not in each for each in names):
            yield from _leaves(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}", value


def _is_same(one: Any, other: Any) -> bool:
    try:
        return one is other or (type(one) is type(other) and bool(one == other))
    except Exception:  # Arrays, say.
        return False
