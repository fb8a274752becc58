"""The options of ``submit`` and ``map``, checked where the mistake is made."""

import math
import numbers
from collections.abc import Mapping
from typing import Any

from tidemill.model.arguments import whole_number
from tidemill.model.keys import check_key
from tidemill.model.resources import Needs, parse_needs, ranks_of

TASK_OPTIONS = ("priority", "retries", "resources", "workers", "allow_other_workers")
_DEFAULTS = (0.0, 0, False, (), (), False)


def worker_names(workers: Any) -> tuple[Any, ...] | None:
    """One or several addresses, names or hosts, as a tuple."""
    if workers is None:
        return None
    several = [workers] if isinstance(workers, (str, numbers.Number)) else workers
    try:
        return tuple(dict.fromkeys(map(check_key, several)))
    except TypeError:
        raise TypeError(
            f"workers must be an address, name or host, or a list of them, not {workers!r}."
        ) from None


def task_options(
    priority: Any,
    retries: Any,
    resources: Any,
    workers: Any,
    allow_other_workers: Any,
    is_program: bool = False,
    notice: float | None = None,
) -> tuple[Any, ...]:
    """The options as the scheduler reads them; empty if all are the defaults."""
    priority = 0 if priority is None else priority
    if not isinstance(priority, numbers.Real) or math.isnan(priority):
        raise TypeError(f"priority must be a number, not {priority!r}.")
    if allow_other_workers not in (True, False, None):
        raise TypeError(f"allow_other_workers must be True or False, not {allow_other_workers!r}.")
    if allow_other_workers and workers is None:
        raise ValueError("Only use allow_other_workers= if using workers=.")
    options = (
        float(priority),
        min(whole_number(retries or 0, "retries"), 2**62),
        is_program,
        () if resources is None else parse_needs(resources),
        worker_names(workers) or (),
        bool(allow_other_workers and workers not in ([], ())),
    )
    if notice is not None:
        return (*options, notice)
    return options if any(options) else ()


def annotated_options(annotations: Mapping[str, Any], key: Any, *given: Any) -> tuple[Any, ...]:
    """What is given, in the order of ``TASK_OPTIONS``, goes before the block's annotations."""
    chosen = dict(zip(TASK_OPTIONS, given, strict=True))
    for name in annotations.keys() & TASK_OPTIONS:
        if chosen[name] is None or (
            name in ("priority", "allow_other_workers") and not chosen[name]
        ):
            chosen[name] = each(key) if callable(each := annotations[name]) else each
    return task_options(**chosen)


def named_options(owner: str, given: Mapping[str, Any]) -> tuple[Any, ...]:
    """``task_options`` from keywords, of which any may be missing."""
    for name in given:
        if name not in TASK_OPTIONS:
            raise TypeError(f"{owner} has no option {name!r}. It has {', '.join(TASK_OPTIONS)}.")
    return task_options(**{**dict.fromkeys(TASK_OPTIONS), **given})


def with_priority_raised(options: tuple[Any, ...], by: float) -> tuple[Any, ...]:
    priority, *others = options or _DEFAULTS
    return (priority + by, *others)


def needs_in_options(options: tuple[Any, ...]) -> Needs:
    needs: Needs = (options or _DEFAULTS)[3]
    return needs


def is_program(options: tuple[Any, ...]) -> bool:
    return bool(options and options[2])


def ranks_in_options(options: tuple[Any, ...]) -> int:
    return ranks_of(options[3])
