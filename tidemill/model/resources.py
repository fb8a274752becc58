"""What a task needs, what a worker offers, and whether one fits the other."""

import math
import numbers
from collections import Counter
from collections.abc import Collection, Iterable, Mapping
from typing import TypeAlias

from tidemill.config.units import format_duration, format_size, parse_duration, parse_size

Needs: TypeAlias = tuple[tuple[str, float], ...]
Offer: TypeAlias = Mapping[str, float]

_SIZES = ("memory", "disk")
# Sums of fractions such as 0.1 must still fill a whole unit.
SLACK = 1e-9
# What each rank of an MPI task gets for itself, and what the workers of a node have in common.
PER_RANK = ("cores", "memory", "disk", "gpus")
# An offer's "memory" and "gpus" are the most for one rank. These are for a whole node and job.
NODE_MEMORY, NODE_GPUS, NODES = "node:memory", "node:gpus", "job:nodes"
_NODES_WITH_GPUS = "job:nodes-with-gpus:"  # Followed by each number, if a job's nodes differ in it.
# A need that the scheduler gives to the suspect of a death, to tell it from the others.
ALONE, ALONE_IN_WORKER, ALONE_ON_NODE = "task:alone", 1.0, 2.0
DEADLINE = "task:deadline"  # Its amount is the number of the task's deadline.
MARKS = (ALONE, DEADLINE)  # Needs that every worker meets.
OUTLASTS = "task:outlasts"  # The walltime that its job must have. The task itself has no limit.
NOT_USED_UP = ("walltime", "cores", "ranks", OUTLASTS, *MARKS)  # Of a worker's own offer.
POOL = "pool:"  # Followed by a pool's name. Its workers have any amount of that.
_MOST_RANKS = 1_000_000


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
    if isinstance(resources, Mapping) and _is_a_name(pool := resources.get("pool")):
        resources = in_pool({k: v for k, v in resources.items() if k != "pool"}, pool)
    amounts = parse_amounts(resources)
    if not (ranks := amounts.get("ranks", 0.0)).is_integer() or ranks > _MOST_RANKS:
        raise ValueError(f"ranks must be a whole number up to {_MOST_RANKS:,}, not {ranks:g}.")
    if (gpus := amounts.get("gpus", 0.0)) > 1 and not gpus.is_integer():
        raise ValueError(f"gpus must be a whole number, or a share of one device, not {gpus:g}.")
    amounts["cores"] = float(math.ceil(amounts.get("cores", 0)))
    if amounts.get("cores", 0) <= 1:
        amounts.pop("cores", None)
    return tuple(sorted((name, amount) for name, amount in amounts.items() if amount))


def _is_a_name(value: object) -> bool:
    """A number is an amount of a resource that happens to be called "pool"."""
    try:
        return isinstance(value, str) and math.isnan(float(value))
    except ValueError:
        return True


def in_pool(resources: Mapping[str, object] | None, pool: object) -> Mapping[str, object] | None:
    """A task's ``resources=``, with its ``pool=``."""
    if pool is None or not isinstance(resources, Mapping | None):
        return resources
    if not isinstance(pool, str) or not pool:
        raise TypeError(f"pool must be the name of a pool, not {pool!r}.")
    return {**(resources or {}), POOL + pool: 1}


def of_pool(offer: Offer, pool: str) -> dict[str, float]:
    return {**offer, POOL + pool: math.inf}


def worker_offer(cores: float, memory: float, declared: Offer) -> dict[str, float]:
    """A worker's built-in resources, with those that its owner declared on top."""
    unlimited = {"disk": math.inf, "walltime": math.inf}
    return {"cores": cores, "memory": memory, **unlimited, **declared}


def ranks_of(needs: Needs) -> int:
    """Zero for a task that is not an MPI task."""
    return next((int(amount) for name, amount in needs if name == "ranks"), 0)


def deadline_of(needs: Needs) -> float:
    """Zero for a task that has none."""
    return next((amount for name, amount in needs if name == DEADLINE), 0.0)


def per_rank(needs: Needs) -> dict[str, float]:
    return {"cores": 1, **{name: amount for name, amount in needs if name in PER_RANK}}


def cores_of(needs: Needs) -> float:
    """Of all its ranks together."""
    return (ranks_of(needs) or 1) * per_rank(needs)["cores"]


def ranks_in(supply: Offer, each: Mapping[str, float]) -> int:
    """How many ranks that each need this much fit on a node."""
    shares = (supply.get(name, 0) / amount for name, amount in each.items())
    return max(0, int(min(_MOST_RANKS, *shares) + SLACK))


def _ranks_per_node(needs: Needs, offer: Offer) -> int:
    whole = {"memory": offer.get(NODE_MEMORY), "gpus": offer.get(NODE_GPUS)}
    return ranks_in({**offer, **{k: v for k, v in whole.items() if v is not None}}, per_rank(needs))


def ranks_per_job(needs: Needs, offer: Offer) -> float:
    uneven = [
        nodes * _ranks_per_node(needs, {**offer, NODE_GPUS: float(name.rpartition(":")[2])})
        for name, nodes in offer.items()
        if name.startswith(_NODES_WITH_GPUS)
    ]
    return sum(uneven) if uneven else _ranks_per_node(needs, offer) * offer.get(NODES, 1)


def job_offer(of_nodes: Collection[Offer]) -> dict[str, float]:
    """What a job offers, from what a worker on each of its nodes does."""
    names = {name for offer in of_nodes for name in offer}
    most = {name: max(offer.get(name, 0) for offer in of_nodes) for name in names}
    counts = Counter(f"{_NODES_WITH_GPUS}{offer.get(NODE_GPUS, 0)}" for offer in of_nodes)
    return {**most, **counts} if len(counts) > 1 else most


def fits(needs: Needs, offer: Offer) -> bool:
    return all(_most(name, needs, offer) + SLACK >= amount for name, amount in needs)


def _most(name: str, needs: Needs, offer: Offer) -> float:
    if name == "ranks":
        return ranks_per_job(needs, offer)
    return math.inf if name in MARKS else offer.get("walltime" if name == OUTLASTS else name, 0)


def describe_shortfall(needs: Needs, offers: Iterable[Offer]) -> str:
    """Say which need none of the offers meets, to follow the words "the task needs"."""
    offers = list(offers)
    for name, amount in (need for need in needs if need[0] not in MARKS):
        most = max((_most(name, needs, offer) for offer in offers), default=0)
        if most + SLACK < amount and name.startswith(POOL):
            pools = sorted({each for offer in offers for each in offer if each.startswith(POOL)})
            names = ", ".join(repr(each.removeprefix(POOL)) for each in pools)
            have = f"there is only {names}" if pools else "no worker is in a pool"
            return f"{_describe_need(name, amount)}, but {have}"
        if most + SLACK < amount:
            place = {"ranks": "such ranks in one job", "cores": "on one node"}.get(name)
            have = f"the most {place or 'on one worker'} is {_show(name, most)}"
            have = have if most or place else "no worker has any"
            return f"{_describe_need(name, amount)}, but {have}"
    lack = "no one worker has them all" if offers else "there is no worker"
    return f"{describe_needs(needs)}, but {lack}"


def describe_needs(needs: Needs) -> str:
    parts = (_describe_need(name, amount) for name, amount in needs if name != DEADLINE)
    return " and ".join(parts) or "a slot"


def _describe_need(name: str, amount: float) -> str:
    if name == ALONE:
        return "to run alone, as its worker died"
    if name == OUTLASTS:
        return f"a job of {_show(name, amount)} or more, as it outlasted a shorter one"
    if name.startswith(POOL):
        return f"the pool {name.removeprefix(POOL)!r}"
    return f"{name}={_show(name, amount)}"


def _show(name: str, amount: float) -> str:
    if name in _SIZES:
        return format_size(int(amount))
    return format_duration(amount) if name in ("walltime", OUTLASTS) else f"{amount:g}"
