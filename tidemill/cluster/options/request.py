"""What each job of a pool asks for, from dask-jobqueue's arguments and settings."""

import math
import os
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from difflib import get_close_matches
from typing import Any

from tidemill.cluster.options.environments import Environment
from tidemill.cluster.options.worker_flags import parse_worker_flags
from tidemill.config.errors import ConfigError, ConfigWarning
from tidemill.config.settings import Settings
from tidemill.config.text import printable
from tidemill.config.units import format_size, parse_duration, parse_size
from tidemill.model.arguments import warn, whole_number
from tidemill.model.resources import parse_amounts
from tidemill.model.shape import WorkerShape
from tidemill.protocol.connections.launch import WorkerSettings

DEFAULT_WALLTIME = "00:30:00"
ALIASES = {
    "project": "account",
    "extra": "worker_extra_args",
    "env_extra": "job_script_prologue",
    "job_extra": "job_extra_directives",
    "header_skip": "job_directives_skip",
}
CONTROL = re.compile(r"[\0-\x08\n-\x1f\x7f-\x9f\u2028\u2029]")  # All but the tab.
_OTHER_KEYS = ("name", "resource-spec", "disk", "ncpus", "mem", "use-stdin", "lsf-units", "nanny")
_SLURM_NAMES = {"partition": "queue", "time": "walltime", "cpus-per-task": "cores"}
_DASK_COMMANDS = ("distributed.cli.dask_worker", "tidemill")
_SLURM_TIME = re.compile(r"(?:(\d+)-)?(\d+)(?::(\d+))?(?::(\d+))?")


@dataclass(frozen=True)
class Request:
    cores: int
    memory: int
    processes: int
    nodes: int
    shape: WorkerShape
    walltime: str | None  # As Slurm spells it; None if the user set none.
    lifetime: float
    queue: str
    account: str
    job_name: str
    job_cpu: int
    job_mem: str | None
    interface: str
    death_timeout: float
    local_directory: str
    log_directory: str
    python: str
    shebang: str
    prologue: tuple[str, ...]
    epilogue: tuple[str, ...]
    directives: tuple[str, ...]
    skip: tuple[str, ...]
    worker_settings: WorkerSettings
    environment: Environment | None = None
    is_limit_unknown: bool = False
    own: Mapping[str, Any] = field(default_factory=dict)  # What only one batch system takes.

    @property
    def seconds(self) -> float:
        """The walltime, as far as it can be told before the batch system says."""
        if self.is_limit_unknown:
            return math.inf
        for directive in reversed(self.directives):
            if match := re.search(r"(?:^|\s)(?:--time[= ]|-t)\s*[\"']?([\d:-]+)", directive):
                return slurm_seconds(match[1]) or math.inf
        walltime = self.walltime or DEFAULT_WALLTIME
        is_skipped = any(each in f"#SBATCH -t {walltime}" for each in self.skip)
        return math.inf if is_skipped else slurm_seconds(walltime) or math.inf


def slurm_seconds(text: str) -> float | None:
    """Slurm's M, M:S, H:M:S, D-H, D-H:M and D-H:M:S. None for anything else."""
    match = _SLURM_TIME.fullmatch(text.strip())
    if match is None:
        return None
    days, *parts = match.groups()
    numbers = [int(part) for part in parts if part is not None]
    units = (3600, 60, 1) if days is not None or len(numbers) == 3 else (60, 1)
    return 86400 * int(days or 0) + sum(n * unit for n, unit in zip(numbers, units, strict=False))


class Options:
    """Arguments over the settings of one section of ``jobqueue``. Each is taken once."""

    def __init__(self, settings: Settings, section: str, arguments: Mapping[str, Any]) -> None:
        self._settings = settings
        self._section = section
        self.unused = dict(arguments)
        self._known = set(_OTHER_KEYS)

    def take(self, name: str, parse: Callable[[Any], Any], default: Any = None) -> Any:
        spellings = [name, *(old for old, new in ALIASES.items() if new == name)]
        self._known.update(each.replace("_", "-") for each in spellings)
        given = [(each, f"The argument {each}", self.unused.pop(each, None)) for each in spellings]
        candidates = [*given, *map(self._configured, spellings)]
        for old in {each for each, _, value in candidates if each != name and value is not None}:
            warn(f"{old} has been renamed to {name}.", FutureWarning)
        for _, origin, value in candidates:
            if value is None or (len(spellings) > 1 and not value and self._any(given)):
                continue
            try:
                return parse(value)
            except (ValueError, TypeError) as error:
                raise ConfigError(f"{origin} cannot be {value!r}. {error}") from None
        return default

    def warn_of_unknown_keys(self) -> None:
        """Call when every option has been taken."""
        try:
            entries = list(self._settings.entries(f"jobqueue.{self._section}"))
        except KeyError:
            return
        for key, origin in {entry.place.path[2]: entry.origin for entry in entries}.items():
            if key not in self._known:
                near = _SLURM_NAMES.get(key) or get_close_matches(key, self._known, 1, 0)[0]
                text = f"{origin}: unknown key {key!r} has no effect. Did you mean {near!r}?"
                warn(printable(text), ConfigWarning)

    @staticmethod
    def _any(given: list[tuple[str, str, Any]]) -> bool:
        """An empty value yields to its other spelling, but an empty argument beats a setting."""
        return any(value for *_, value in given) or all(value is None for *_, value in given)

    def _configured(self, name: str) -> tuple[str, str, Any]:
        # In a file, "name" is the job's name. As an argument it names the cluster.
        for key in (name, "name") if name == "job_name" else (name,):
            path = f"jobqueue.{self._section}.{key.replace('_', '-')}"
            try:
                origin = next(self._settings.entries(path)).origin
                return name, f"{origin}: {path}", self._settings.written(path)
            except (KeyError, StopIteration):
                continue
        return name, "", None


def parse_request(options: Options, settings: Settings) -> Request:
    take = options.take
    cores, memory = take("cores", count), take("memory", parse_size)
    if not cores or not memory:
        raise ValueError(
            f"Each job needs cores and memory, but {'memory' if cores else 'cores'} is not set. "
            "Give both, as in cores=8, memory='24GB'."
        )
    flags = take("worker_extra_args", parse_worker_flags, {})
    given = take("processes", count)
    processes = flags.get("nworkers") or given or _balanced_processes(cores)
    if processes > cores:
        raise ValueError(f"processes={processes} is more than cores={cores}. Lower it.")
    if take("worker_command", _text, "tidemill") not in _DASK_COMMANDS:
        raise NotImplementedError("worker_command is not supported: jobs run Tidemill's worker.")
    job_mem = take("job_mem", lambda value: str(value).strip() or None)
    job_cpu = take("job_cpu", count, cores)
    directives = take("job_extra_directives", lambda value: tuple(map(_text, _lines(value))), ())
    usable = _usable_memory(memory, job_mem, job_cpu, directives)
    declared = take("resources", parse_amounts, settings["worker.resources"])
    resources = {**declared, **parse_amounts(flags.get("resources", {}))}
    threads = flags.get("nthreads") or cores // processes
    limit = flags.get("memory_limit") or usable
    limit = min(usable // processes, int(limit * usable) if limit <= 1 else limit)
    nodes = take("nodes", count, 1)
    gpus = _gpus_of_a_node(directives, nodes)
    shape = WorkerShape(threads, limit, limit * processes, resources, processes, nodes, True, gpus)
    return Request(
        cores=cores,
        memory=memory,
        processes=processes,
        nodes=nodes,
        shape=shape,
        walltime=take("walltime", _walltime),
        lifetime=flags.get("lifetime", math.inf),
        queue=take("queue", _queue, ""),
        account=take("account", _text, ""),
        job_name=take("job_name", _text) or "tidemill-worker",
        job_cpu=job_cpu,
        job_mem=job_mem,
        interface=take("interface", _text, flags.get("interface", "")),
        death_timeout=take("death_timeout", parse_duration, flags.get("death_timeout", 60.0)),
        local_directory=take("local_directory", _text, flags.get("local_directory", "")),
        log_directory=take("log_directory", _log_folder, ""),
        python=take("python", _text, ""),
        shebang=take("shebang", _text) or "#!/usr/bin/env bash",
        prologue=take("job_script_prologue", _lines, ()),
        epilogue=take("job_script_epilogue", _lines, ()),
        directives=directives,
        worker_settings=WorkerSettings.configured(settings, flags.get("preload")),
        skip=take("job_directives_skip", _lines, ()),
    )


def user_paths() -> list[str]:
    """The entries of ``sys.path`` that hold the user's own modules."""
    installed = (sys.prefix, sys.base_prefix)
    entries = (os.path.abspath(entry) for entry in sys.path if isinstance(entry, str))
    inside = tuple(os.path.join(prefix, "lib") for prefix in installed)
    return [e for e in dict.fromkeys(entries) if not e.startswith(inside) and "-packages" not in e]


def requested_memory(job_mem: str) -> int | None:
    """The bytes that Slurm reads in ``job_mem``, whose units are binary; None if it cannot."""
    match = re.fullmatch(r"(\d+)\s*(?:([KMGT])i?B?)?", job_mem, re.IGNORECASE)
    return int(match[1]) * 1024 ** (1 + "KMGT".index((match[2] or "M").upper())) if match else None


def count(value: Any) -> int:
    return whole_number(int(value) if isinstance(value, str) else value, "It", minimum=1)


def switch(value: Any) -> bool:
    text = str(value).strip().lower()
    if text not in ("true", "yes", "on", "1", "false", "no", "off", "0"):
        raise ValueError("Give true or false.")
    return text in ("true", "yes", "on", "1")


def _usable_memory(memory: int, job_mem: str | None, cpus: int, directives: Sequence[str]) -> int:
    asked, source = None if job_mem is None else requested_memory(job_mem), f"job_mem={job_mem!r}"
    if job_mem is not None and asked is None:
        raise ValueError(f"job_mem must be a whole number with K, M, G or T, not {job_mem!r}.")
    for directive in directives:
        if match := re.search(r"--mem(-per-cpu)?[= ]\s*[\"']?(\w+)", directive):
            asked, source = (requested_memory(match[2]) or 0) * (cpus if match[1] else 1), directive
    if asked and asked < memory:
        warn(
            f"{source} is less than memory={format_size(memory)}, so the workers' "
            f"limits are lowered to add up to {format_size(asked)}."
        )
    return min(memory, asked or memory)


def _gpus_of_a_node(directives: Sequence[str], nodes: int) -> int:
    text = " ".join(directives)
    if match := re.search(r"--(?:gres[= ]\S*?gpu|gpus-per-node[= ])(?::?[\w.]+:|:)?(\d+)\b", text):
        return int(match[1])
    match = re.search(r"(?:--gpus[= ]|(?:^| )-G ?)(?:[\w.]+:)?(\d+)\b", text)
    return int(match[1]) // nodes if match else 0


def _balanced_processes(cores: int) -> int:
    """About as many processes as threads in each, and one for each core up to four."""
    if cores <= 4:
        return cores
    return next(n for n in range(math.isqrt(cores - 1) + 1, cores + 1) if cores % n == 0)


def _text(value: Any) -> str:
    if isinstance(value, bool) or not isinstance(value, (str, int, os.PathLike)):
        raise TypeError("Give text.")
    text = str(value)
    if CONTROL.search(text):
        raise ValueError("Give one line of text, without control characters.")
    return text


def _log_folder(value: Any) -> str:
    text = _text(value)
    if "\\" in text:
        raise ValueError("Slurm cannot write to a path that holds a backslash.")
    return text and os.path.abspath(os.path.expanduser(os.path.expandvars(text)))


def _queue(value: Any) -> str:
    return ",".join(map(_text, value)) if isinstance(value, (list, tuple)) else _text(value)


def _lines(value: Any) -> tuple[str, ...]:
    if isinstance(value, Mapping):  # As YAML reads {-C geyser}.
        value = [key if item is None else f"{key} {item}" for key, item in value.items()]
    items = value.splitlines() if isinstance(value, str) else [v for v in value if v is not None]
    if not all(isinstance(item, str) for item in items):
        raise TypeError("Give a list of lines, and quote any that holds ': '.")
    return tuple(item for item in items if item.strip() not in ("", "None", "null"))


def _walltime(value: Any) -> str:
    text = "" if isinstance(value, (timedelta, bool)) else str(value).strip()
    if slurm_seconds(text) is not None or text.upper() in ("UNLIMITED", "INFINITE"):
        return text
    minutes, seconds = divmod(math.ceil(parse_duration(value)), 60)
    return f"{minutes // 60:02}:{minutes % 60:02}:{seconds:02}"
