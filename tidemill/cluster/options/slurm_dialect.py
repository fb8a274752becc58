"""Slurm's spellings of times, memory and devices."""

import itertools
import math
import re
import shlex
from collections.abc import Iterable, Mapping
from datetime import timedelta
from typing import Any

from tidemill.cluster.options.request import Dialect, Expected, Request
from tidemill.config.units import format_size, parse_duration
from tidemill.model.arguments import warn

DEFAULT_WALLTIME = "00:30:00"
GPU_OPTIONS = ("gres", "gpus", "gpus-per-node", "gpus-per-task", "gpus-per-socket", "tres-per-task")
MEMORY_OPTIONS = ("mem", "mem-per-cpu", "mem-per-gpu")
_TIME = re.compile(r"(?:(\d+)-)?(\d+)(?::(\d+))?(?::(\d+))?")
_LONG_NAMES = {
    "c": "cpus-per-task",
    "C": "constraint",
    "G": "gpus",
    "M": "clusters",
    "n": "ntasks",
    "p": "partition",
    "t": "time",
}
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
        minutes, seconds = divmod(math.ceil(parse_duration(value)), 60)
        return f"{minutes // 60:02}:{minutes % 60:02}:{seconds:02}"

    def expect(self, request: Request) -> Expected:
        asked = self.asked(request)
        gpus = gpus_of_a_node(asked, request.nodes)
        return Expected(_seconds(request, asked), _memory(request, asked, gpus), gpus)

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


def requested_memory(job_mem: str) -> int | None:
    """The bytes that Slurm reads in ``job_mem``, whose units are binary; None if it cannot."""
    match = re.fullmatch(r"(\d+)\s*(?:([KMGT])i?B?)?", job_mem, re.IGNORECASE)
    return int(match[1]) * 1024 ** (1 + "KMGT".index((match[2] or "M").upper())) if match else None


def directives_in(script: str) -> list[str]:
    """The lines that sbatch reads, which are those before the first command."""
    head = itertools.takewhile(lambda line: line.lstrip()[:1] in ("", "#"), script.splitlines())
    return [line for line in head if line.startswith("#SBATCH")]


def directive_words(lines: Iterable[str]) -> list[str]:
    words = []
    for line in lines:
        try:
            words += shlex.split(line.removeprefix("#SBATCH"), comments=True)
        except ValueError as error:
            raise ValueError(f"The directive {line!r} cannot be read: {error}.") from None
    return words


def read_directives(lines: Iterable[str]) -> dict[str, str]:
    found = {}
    for word, following in itertools.pairwise([*directive_words(lines), "-"]):
        if word.startswith("--"):
            name, _, value = word[2:].partition("=")
        elif word.startswith("-"):
            name, value = _LONG_NAMES.get(word[1:2], word[1:2]), word[2:]
        else:
            continue
        found[name] = value or ("" if following.startswith("-") else following)
    return found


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
        if (size := requested_memory(request.job_mem)) is None:
            raise ValueError(
                f"job_mem must be a whole number with K, M, G or T, not {request.job_mem!r}."
            )
        most = size or math.inf
    tasks = _number(asked.get("ntasks-per-node") or asked.get("ntasks"))
    cores = tasks * _number(asked.get("cpus-per-task", str(request.job_cpu)))
    for name, times in zip(MEMORY_OPTIONS, (1, cores, gpus or math.inf), strict=True):
        if name in asked:
            most = (requested_memory(asked[name]) or math.inf) * times
            source = f"--{name}={asked[name]}"
    if most < request.memory and request.flags.memory_limit is None:
        warn(
            f"{source} is less than memory={format_size(request.memory)}, so the workers' "
            f"limits are lowered to add up to {format_size(int(most))}."
        )
    return most
