"""What a task needs, what a worker offers, and whether one fits the other."""

import math
import numbers
from collections.abc import Iterable, Mapping
from typing import TypeAlias

from tidemill.config.units import format_duration, format_size, parse_duration, parse_size

Needs: TypeAlias = tuple[tuple[str, float], ...]
Offer: TypeAlias = Mapping[str, float]

_SIZES = ("memory", "disk")
# Sums of fractions such as 0.1 must still fill a whole unit.
_SLACK = 1e-9


def parse_amounts(resources: object) -> dict[str, float]:
    if not isinstance(resources, Mapping):
        raise TypeError(f"resources must be a dict such as {{'gpus': 1}}, not {resources!r}.")
    return {name: _parse_amount(name, value) for name, value in resources.items()}


def _parse_amount(name: object, value: object) -> float:
    if not isinstance(name, str):
        raise TypeError(f"A resource's name must be a string, not {name!r}.")
    try:
        if name in _SIZES:
            return float(parse_size(value))
        if name == "walltime":
            return parse_duration(value)
        if isinstance(value, (numbers.Real, str)) and 0 <= float(value) < math.inf:
            return float(value)
    except ValueError as error:
        raise ValueError(f"Bad amount for the resource {name!r}: {error}") from None
    raise ValueError(f"The resource {name!r} must be a number of zero or more, not {value!r}.")


def parse_needs(resources: object) -> Needs:
    """A task's ``resources=``, without what every slot gives anyway."""
    amounts = parse_amounts(resources)
    if amounts.get("ranks"):
        raise NotImplementedError("MPI tasks (resources={'ranks': N}) are not supported yet.")
    if amounts.get("cores", 0) <= 1:
        amounts.pop("cores", None)
    return tuple(sorted((name, amount) for name, amount in amounts.items() if amount))


def worker_offer(nthreads: int, memory: float, declared: Offer) -> dict[str, float]:
    """A worker's built-in resources, with those that its owner declared on top."""
    unlimited = {"disk": math.inf, "walltime": math.inf}
    return {"cores": nthreads, "memory": memory, **unlimited, **declared}


def fits(needs: Needs, offer: Offer) -> bool:
    return all(offer.get(name, 0) + _SLACK >= amount for name, amount in needs)


def describe_shortfall(needs: Needs, offers: Iterable[Offer]) -> str:
    """Say which need none of the offers meets, to follow the words "the task needs"."""
    offers = list(offers)
    for name, amount in needs:
        most = max((offer.get(name, 0) for offer in offers), default=0)
        if most + _SLACK < amount:
            have = f"the most on one worker is {_show(name, most)}" if most else "no worker has any"
            return f"{name}={_show(name, amount)}, but {have}"
    return f"{describe_needs(needs)}, but no one worker has them all"


def describe_needs(needs: Needs) -> str:
    return " and ".join(f"{name}={_show(name, amount)}" for name, amount in needs)


def _show(name: str, amount: float) -> str:
    if name in _SIZES:
        return format_size(int(amount))
    return format_duration(amount) if name == "walltime" else f"{amount:g}"
