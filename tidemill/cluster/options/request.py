"""What each job of a pool asks for, from dask-jobqueue's arguments and settings."""

import abc
import dataclasses
import math
import os
import re
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple

from tidemill.cluster.options.environments import Environment
from tidemill.cluster.options.sources import Options
from tidemill.cluster.options.values import binary_size, count, lines, text
from tidemill.cluster.options.worker_flags import WorkerFlags, parse_worker_flags
from tidemill.config.settings import Settings
from tidemill.config.units import format_size, parse_duration, parse_size
from tidemill.model.arguments import warn
from tidemill.model.resources import Offer, parse_amounts
from tidemill.model.shape import WorkerShape
from tidemill.protocol.connections.launch import WorkerSettings

_DASK_COMMANDS = ("distributed.cli.dask_worker", "tidemill")
_QUOTED = re.compile(r"""'[^']*'|"(?:\\.|[^"\\])*"|\$\([^)]*\)|`[^`]*`|\\.""")


class Expected(NamedTuple):
    """The most that a job can get on each node, as far as its options tell.

    It decides which tasks are worth a first job. After that, what jobs really got counts.
    """

    seconds: float = math.inf
    memory: float = math.inf
    gpus: float = 0
    cores: int = 0  # Zero if the options leave it to ``job_cpu``.


@dataclass(frozen=True)
class Request:
    cores: int
    memory: int  # Zero is all that the node has.
    processes: int
    nodes: int
    resources: Offer
    walltime: str | None  # As the batch system spells it; None if the user set none.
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
    flags: WorkerFlags
    worker_settings: WorkerSettings
    own: Mapping[str, Any] = field(default_factory=dict)  # The values of ``Dialect.options``.
    expected: Expected = field(default_factory=Expected)
    environment: Environment | None = None
    min_cores: int | None = None
    # What follows from that. See ``sizes``.
    fewest_workers: int | None = None
    may_be_shortened: bool = False
    is_part: bool = False

    @property
    def threads(self) -> int:
        return self.flags.nthreads or self.cores // self.processes

    @property
    def runs_srun(self) -> bool:
        """Whether the user's ``python`` starts the workers on the job's nodes itself."""
        return os.path.basename(self.python.partition(" ")[0]) == "srun"

    @property
    def asked_memory(self) -> int:
        """The bytes to ask the batch system for."""
        return self.memory if self.job_mem is None else binary_size(self.job_mem, "M") or 0

    def require_one_node(self, system: str) -> None:
        if self.nodes > 1:
            raise ValueError(
                f"A job of {system} has one node here, not nodes={self.nodes}. Scale to more jobs."
            )

    @property
    def memory_limit(self) -> float | None:
        """Each worker's. Zero is no limit, and None is a share of what the node turns out to give.

        A fraction is left if the whole is not known.
        """
        whole, limit = min(self.memory or math.inf, self.expected.memory), self.flags.memory_limit
        if whole == math.inf or (limit is not None and not 0 < limit <= 1):
            return limit
        return int(whole // self.processes if limit is None else limit * whole)

    @property
    def shape(self) -> WorkerShape:
        """What a worker should be like."""
        is_known = "memory_limit" not in self.flags.late and (self.memory_limit or 0) > 1
        limit = int(self.memory_limit or 0) if is_known else 0
        return WorkerShape(
            self.threads,
            limit,
            limit * self.processes or self.expected.memory,
            {**self.resources, **dict.fromkeys(self.flags.late_resources, math.inf)},
            self.processes,
            self.nodes,
            shares_memory=True,
            found_gpus=self.expected.gpus,
        )


class Dialect(abc.ABC):
    """How one batch system's options are read."""

    # The options of a job that only this system has, each with the function that reads it.
    options: ClassVar[Mapping[str, Callable[[Any], Any]]] = {}
    says_project: ClassVar[bool] = False  # In dask-jobqueue, that is not an old name of account.

    def directives(self, value: Any) -> tuple[str, ...]:
        return tuple(map(text, lines(value)))

    def header(self, request: Request) -> list[str]:
        """The lines of directives, the user's own included."""
        return []

    def fixes_size(self, request: Request) -> bool:
        """Whether the user's directives set a job's cores, though ``expect`` does not show it."""
        return False

    @abc.abstractmethod
    def walltime(self, value: Any) -> str:
        """The system's own spelling as it is, and any other duration in that spelling."""

    @abc.abstractmethod
    def expect(self, request: Request) -> Expected:
        """Raises ValueError for a request that the system cannot be given."""


def parse_request(options: Options, settings: Settings, dialect: Dialect) -> Request:
    take = options.take
    cores, memory = take("cores", count), take("memory", parse_size)
    if cores is None or memory is None:
        raise ValueError(
            f"Each job needs cores and memory, but {'memory' if cores else 'cores'} is not set. "
            "Give both, as in cores=8, memory='24GB'."
        )
    flags: WorkerFlags = take("worker_extra_args", parse_worker_flags, WorkerFlags())
    given, min_cores = take("processes", count), take("min_cores", count)
    if min_cores is not None and min_cores > cores:
        raise ValueError(f"min_cores={min_cores} is more than cores={cores}. Lower it.")
    threads = math.gcd(cores // _balanced_processes(cores), min_cores or 0)
    processes = flags.nworkers or given or cores // threads
    if processes > cores:
        raise ValueError(f"processes={processes} is more than cores={cores}. Lower it.")
    if take("worker_command", text, "tidemill") not in _DASK_COMMANDS:
        raise NotImplementedError("worker_command is not supported: jobs run Tidemill's worker.")
    declared = take("resources", parse_amounts, settings["worker.resources"])
    death_timeout = take("death_timeout", parse_duration, 60.0)
    interface, folder = take("interface", text, ""), take("local_directory", text, "")
    preparation, python = _split_python(take("python", text, ""))
    request = Request(
        cores=cores,
        memory=memory,
        processes=processes,
        nodes=take("nodes", count, 1),
        resources={**declared, **flags.resources},
        walltime=take("walltime", dialect.walltime),
        queue=take("queue", _queue, ""),
        account=take("account", text, "", is_renamed=not dialect.says_project),
        job_name=take("job_name", text) or "tidemill-worker",
        job_cpu=take("job_cpu", count, cores),
        job_mem=take("job_mem", _job_memory),
        interface=interface or flags.interface,
        death_timeout=flags.death_timeout or death_timeout,
        local_directory=flags.local_directory or folder,
        log_directory=take("log_directory", _log_folder, ""),
        python=python,
        shebang=take("shebang", text) or "#!/usr/bin/env bash",
        prologue=(*take("job_script_prologue", lines, ()), *preparation),
        epilogue=take("job_script_epilogue", lines, ()),
        directives=take("job_extra_directives", dialect.directives, ()),
        skip=take("job_directives_skip", lines, ()),
        flags=flags,
        worker_settings=WorkerSettings.configured(settings, flags.preload or None),
        own={name: take(name, read) for name, read in dialect.options.items()},
        min_cores=min_cores,
    )
    return dataclasses.replace(request, expected=dialect.expect(request))


def warn_of_less_memory(request: Request, most: float, source: str) -> None:
    if most < request.memory and request.flags.memory_limit is None:
        warn(
            f"{source} is less than memory={format_size(request.memory)}, so the workers' "
            f"limits are lowered to add up to {format_size(int(most))}."
        )


def user_paths() -> list[str]:
    """The entries of ``sys.path`` that hold the user's own modules."""
    installed = (sys.prefix, sys.base_prefix)
    entries = (os.path.abspath(entry) for entry in sys.path if isinstance(entry, str))
    inside = tuple(os.path.join(prefix, "lib") for prefix in installed)
    return [e for e in dict.fromkeys(entries) if not e.startswith(inside) and "-packages" not in e]


def _balanced_processes(cores: int) -> int:
    """About as many processes as threads in each, and one for each core up to four."""
    if cores <= 4:
        return cores
    return next(n for n in range(math.isqrt(cores - 1) + 1, cores + 1) if cores % n == 0)


def _split_python(shell_text: str) -> tuple[list[str], str]:
    """As in ``source venv/bin/activate && python``, where the first part is a prologue."""
    masked = re.sub(_QUOTED, lambda found: "_" * len(found[0]), shell_text)
    if not (joints := list(re.finditer(r"&&|;", masked))):
        return [], shell_text.strip()
    before, python = shell_text[: joints[-1].start()].strip(), shell_text[joints[-1].end() :]
    return [f"{before} || exit" if joints[-1][0] == "&&" else before], python.strip()


def _job_memory(value: Any) -> str | None:
    if (size := text(str(value).strip())) and binary_size(size, "M") is None:
        raise ValueError("job_mem must be a whole number with K, M, G or T.")
    return size or None


def _log_folder(value: Any) -> str:
    path = text(value)
    if "\\" in path:
        raise ValueError("A job cannot write its log to a path that holds a backslash.")
    return path and os.path.abspath(os.path.expanduser(os.path.expandvars(path)))


def _queue(value: Any) -> str:
    return ",".join(map(text, value)) if isinstance(value, (list, tuple)) else text(value)
