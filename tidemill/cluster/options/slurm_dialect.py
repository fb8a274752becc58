"""Slurm's spellings of times, memory and devices."""

import itertools
import math
import re
from collections.abc import Iterable, Mapping
from datetime import timedelta
from typing import Any

from tidemill.cluster.options import directives
from tidemill.cluster.options.request import Dialect, Expected, Request, warn_of_less_memory
from tidemill.cluster.options.values import binary_size, format_clock
from tidemill.config.units import parse_duration

PREFIX = "#SBATCH"
DEFAULT_WALLTIME = "00:30:00"
GPU_OPTIONS = ("gres", "gpus", "gpus-per-node", "gpus-per-task", "gpus-per-socket", "tres-per-task")
MEMORY_OPTIONS = ("mem", "mem-per-cpu", "mem-per-gpu")
_SIZE_OPTIONS = ("cpus-per-task", "ntasks", "ntasks-per-node", "mincpus", "exclusive")
_TIME = re.compile(r"(?:(\d+)-)?(\d+)(?::(\d+))?(?::(\d+))?")
_LONG_NAMES = {
    "A": "account",
    "e": "error",
    "J": "job-name",
    "m": "distribution",
    "o": "output",
    "q": "qos",
    "c": "cpus-per-task",
    "C": "constraint",
    "G": "gpus",
    "M": "clusters",
    "n": "ntasks",
    "p": "partition",
    "t": "time",
}
_ODD_VARIABLES = {"time": "TIMELIMIT", "mem": "MEM_PER_NODE", "switches": "REQ_SWITCH"}
_VARIABLES = {
    "SBATCH_TIMELIMIT": "time",
    "SLURM_CLUSTERS": "clusters",
    **{
        f"SBATCH_{name.upper().replace('-', '_')}": name
        for name in (*GPU_OPTIONS, "clusters", "constraint", "exclusive", "partition")
    },
}


class SlurmDialect(Dialect):
    def __init__(self, variables: Mapping[str, str]) -> None:
        """``variables`` is the environment that sbatch will have."""
        self._defaults = {name: variables[v] for v, name in _VARIABLES.items() if v in variables}

    def walltime(self, value: Any) -> str:
        text = "" if isinstance(value, (timedelta, bool)) else str(value).strip()
        if slurm_seconds(text) is not None or text.upper() in ("UNLIMITED", "INFINITE"):
            return text
        return format_clock(parse_duration(value))

    def expect(self, request: Request) -> Expected:
        asked = self.asked(request)
        gpus = gpus_of_a_node(asked, request.nodes)
        return Expected(_seconds(request, asked), _memory(request, asked, gpus), gpus)

    def fixes_size(self, request: Request) -> bool:
        is_skipped = any(each in "#SBATCH --cpus-per-task=" for each in request.skip)
        return is_skipped or not self.asked(request).keys().isdisjoint(_SIZE_OPTIONS)

    def asked(self, request: Request) -> dict[str, str]:
        """The options that the user has chosen in any way, by their long names."""
        named = {"time": request.walltime, "partition": request.queue}
        chosen = {name: value for name, value in named.items() if value}
        lines = [*request.directives, *directives_in("\n".join(request.prologue))]
        return {**self._defaults, **chosen, **read_directives(lines)}


def slurm_seconds(text: str) -> float | None:
    """Slurm's M, M:S, H:M:S, D-H, D-H:M and D-H:M:S. None for anything else."""
    match = _TIME.fullmatch(text.strip())
    if match is None:
        return None
    days, *parts = match.groups()
    numbers = [int(part) for part in parts if part is not None]
    units = (3600, 60, 1) if days is not None or len(numbers) == 3 else (60, 1)
    return 86400 * int(days or 0) + sum(n * unit for n, unit in zip(numbers, units, strict=False))


def directives_in(script: str) -> list[str]:
    return directives.directives_in(script, PREFIX)


def read_directives(lines: Iterable[str]) -> dict[str, str]:
    found = {}
    for word, following in itertools.pairwise([*directives.directive_words(lines, PREFIX), "-"]):
        if word.startswith("--"):
            name, _, value = word[2:].partition("=")
        elif word.startswith("-"):
            name, value = _LONG_NAMES.get(word[1:2], word[1:2]), word[2:]
        else:
            continue
        found[name] = value or ("" if following.startswith("-") else following)
    return found


def variables_against(lines: Iterable[str]) -> set[str]:
    """Those by which sbatch would overrule these directives."""
    names = set(read_directives(lines))
    for rivals in (MEMORY_OPTIONS, ("requeue", "no-requeue")):
        names.update(rivals if names.intersection(rivals) else ())
    endings = {_ODD_VARIABLES.get(name, name).upper().replace("-", "_") for name in names}
    others = {f"SLURM_{each}" for each in endings & {"CLUSTERS", "HINT"}}
    return {f"SBATCH_{each}" for each in endings} | others


def gpus_of_a_node(asked: Mapping[str, str], nodes: int) -> float:
    """The most that one node of the job can have."""
    tasks = _number(asked.get("ntasks-per-node") or asked.get("ntasks"))
    per_task = _counted(asked.get("gpus-per-task")) or gpus_among(asked.get("tres-per-task", ""))
    in_all = _counted(asked.get("gpus"))
    most = max(
        gpus_among(asked.get("gres", "")),
        _counted(asked.get("gpus-per-node")),
        per_task * tasks,
        in_all and max(1, in_all - (nodes - 1)),  # Each node gets one, and any gets the rest.
    )
    place = f"{asked.get('partition', '')} {asked.get('constraint', '')}".lower()
    is_uncounted = "gpus-per-socket" in asked or ("exclusive" in asked and "gpu" in place)
    return math.inf if is_uncounted else most


def gpus_among(resources: str) -> int:
    """In a list such as ``gpu:a100:2,nvme:10``. Part of a device is seen as one."""
    total = 0
    for item in resources.split(","):
        name, *rest = re.split(r"[:=]", re.sub(r"^gres[/:]", "", item))
        total += _number(rest[-1] if rest else "") if name == "gpu" else name in ("mps", "shard")
    return total


def _counted(devices: str | None) -> int:
    """In a list such as ``a100:2,v100:1``."""
    return sum(_number(each.rpartition(":")[2]) for each in devices.split(",")) if devices else 0


def _number(word: str | None) -> int:
    return int(word) if word and word.isdigit() else 1


def _seconds(request: Request, asked: Mapping[str, str]) -> float:
    walltime = asked.get("time", DEFAULT_WALLTIME)
    is_generated = walltime == (request.walltime or DEFAULT_WALLTIME)
    is_skipped = is_generated and any(each in f"#SBATCH -t {walltime}" for each in request.skip)
    return math.inf if is_skipped else slurm_seconds(walltime) or math.inf


def _memory(request: Request, asked: Mapping[str, str], gpus: float) -> float:
    most, source = math.inf, f"job_mem={request.job_mem!r}"
    if request.job_mem is not None:
        most = request.asked_memory or math.inf
    tasks = _number(asked.get("ntasks-per-node") or asked.get("ntasks"))
    cores = tasks * _number(asked.get("cpus-per-task", str(request.job_cpu)))
    for name, times in zip(MEMORY_OPTIONS, (1, cores, gpus or math.inf), strict=True):
        if name in asked:
            most = (binary_size(asked[name], "M") or math.inf) * times
            source = f"--{name}={asked[name]}"
    warn_of_less_memory(request, most, source)
    return most
