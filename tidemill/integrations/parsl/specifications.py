"""``parsl_resource_specification``, in Parsl's and RADICAL-Pilot's words, as a task's resources."""

import math
from collections.abc import Mapping
from difflib import get_close_matches
from typing import Any, NamedTuple

from parsl.executors.errors import InvalidResourceSpecification

from tidemill.integrations.parsl.apps import App
from tidemill.model.arguments import warn

_MEGABYTE = 10**6
# Each resource's unit and spellings.
_AMOUNTS = {
    "cores": (1, ("cores", "cores_per_rank")),
    "memory": (_MEGABYTE, ("memory", "mem_per_rank")),
    "disk": (_MEGABYTE, ("disk", "lfs_per_rank")),
    "gpus": (1, ("gpus", "gpus_per_rank")),
    "walltime": (1, ("walltime", "timeout")),
}
_LAYOUT = ("num_ranks", "num_nodes", "ranks_per_node")
_COUNTS = ("ranks", *_LAYOUT)
_KEYS = {*_COUNTS, "priority", "mode", "use_mpi", "launcher_options"}
_KEYS.update(*(spellings for _, spellings in _AMOUNTS.values()))
_MODES = ("executable", "function", "func", "proc", "shell")
# HighThroughputExecutor runs lower numbers first, and tasks without one last.
_FIRST_PRIORITY = 2.0**40


class Nodes(NamedTuple):
    """Those of one job."""

    number: int
    cores: int | None  # Of each, if that is fixed.


class Wish(NamedTuple):
    resources: Mapping[str, float]
    priority: float
    runs_once: bool  # As under MPIExecutor, a bash app is left to launch its ranks.


NOTHING = Wish({}, 0, False)


def read_specification(given: Any, walltime: Any, app: App, nodes: Nodes | None) -> Wish:
    """``walltime`` is the app's keyword of that name."""
    if not isinstance(given, Mapping):
        raise _invalid(f"Give a dict such as {{'cores': 2}}, not {given!r}.")
    given = {key: value for key, value in given.items() if value is not None}
    _check_keys(given)
    resources = {
        name: amount * unit
        for name, (unit, spellings) in _AMOUNTS.items()
        if (amount := _agreed(given, *spellings))
    }
    if walltime is not None:
        limit = _number("walltime", walltime)
        if not limit:
            raise _invalid("A walltime of 0 leaves no time. For no limit, give None.", "walltime")
        resources["walltime"] = min(limit, resources.get("walltime", limit))
    has_layout = any(key in given for key in _LAYOUT)
    ranks, per_node = _count_ranks(given)
    is_meant_for_mpi = has_layout if app.is_bash else app.takes_communicator
    if ranks > 1 or (ranks and (is_meant_for_mpi or given.get("use_mpi"))):
        resources["ranks"] = ranks
        if per_node:
            _spread(resources, ranks, per_node, nodes)
    priority = 0.0
    if "priority" in given:
        priority = _FIRST_PRIORITY - _number("priority", given["priority"], -math.inf)
    return Wish(resources, priority, has_layout)


def _check_keys(given: Mapping[Any, Any]) -> None:
    for key in given.keys() - _KEYS:
        near = get_close_matches(str(key), _KEYS, 1)
        hint = f"Did you mean {near[0]!r}?" if near else "Remove it."
        warn(f"The unknown key {key!r} in parsl_resource_specification has no effect. {hint}")
    if given.get("launcher_options"):
        advice = "Put them in the setting worker.mpi-launcher, as in 'srun --mpi=pmix'."
        raise _invalid(f"One task cannot have launcher options. {advice}", "launcher_options")
    if str(given.get("mode", _MODES[0])).lower().removeprefix("task.") not in _MODES:
        advice = "Give 'task.executable' or 'task.function', or leave it out."
        raise _invalid(f"The mode {given['mode']!r} is not supported. {advice}", "mode")


def _count_ranks(given: Mapping[str, Any]) -> tuple[int, int]:
    """In all and on each node, or zero where the specification does not say."""
    for key in given.keys() & _COUNTS:
        if not _number(key, given[key], 1).is_integer():
            raise _invalid(f"{key} must be a whole number, not {given[key]!r}.", key)
    ranks = int(_agreed(given, "ranks", "num_ranks"))
    nodes, per_node = int(_agreed(given, "num_nodes")), int(_agreed(given, "ranks_per_node"))
    if not ranks:
        return ((nodes or 1) * (per_node or 1), per_node or 1) if nodes or per_node else (0, 0)
    if nodes and per_node and math.ceil(ranks / per_node) != nodes:
        problem = f"{ranks} ranks at {per_node} a node do not make {nodes} nodes."
        raise _invalid(f"{problem} Leave one of the three out.", *given.keys() & _COUNTS)
    return ranks, per_node or (nodes and math.ceil(ranks / nodes))


def _spread(resources: dict[str, float], ranks: int, per_node: int, nodes: Nodes | None) -> None:
    """Ranks are placed by their cores, so each is given its share of a whole node."""
    wanted = math.ceil(ranks / per_node)
    if nodes is not None and nodes.cores and nodes.number >= wanted:
        cores = resources.setdefault("cores", max(1, nodes.cores // per_node))
        if nodes.cores // math.ceil(cores) == per_node or nodes.number == 1:
            return
    elif nodes is not None and nodes.number == wanted:
        return
    warn(
        f"The {ranks} ranks will run wherever cores are free, which may not be {per_node} on each "
        f"of {wanted} nodes. For that, use jobs of at least {wanted} nodes whose cores "
        "ranks_per_node divides; or give num_ranks alone."
    )


def _agreed(given: Mapping[str, Any], *spellings: str) -> float:
    amounts = {_number(key, given[key]) for key in spellings if key in given}
    if len(amounts) > 1:
        raise _invalid("These mean the same, but differ. Give only one.", *spellings)
    return amounts.pop() if amounts else 0.0


def _number(key: str, value: Any, least: float = 0) -> float:
    try:
        number = float(value)
    except (TypeError, ValueError):
        number = math.nan
    if not math.isfinite(number) or number < least:
        bound = f" of at least {least}" * math.isfinite(least)
        raise _invalid(f"{key} must be a number{bound}, not {value!r}.", key)
    return number


def _invalid(message: str, *keys: str) -> Exception:
    return InvalidResourceSpecification(set(keys), message)
