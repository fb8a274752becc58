"""What all clusters on a batch system share: dask-jobqueue's arguments, seats and a run folder."""

import asyncio
import contextlib
import dataclasses
import functools
import logging
import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from tidemill.cluster.backends import logs
from tidemill.cluster.backends.calls import BackendCalls
from tidemill.cluster.backends.interface import JobBackend, JobRequest
from tidemill.cluster.batch.parameters import with_parameters
from tidemill.cluster.batch.seats import BatchSeat
from tidemill.cluster.core.adoption import Adopt
from tidemill.cluster.core.job_table import JobTable, Limits, Submit, Traits
from tidemill.cluster.core.plan import JobShape, Spec, pool_of
from tidemill.cluster.core.provisioner import Provisioner
from tidemill.cluster.options.environments import prepare
from tidemill.cluster.options.keywords import (
    UNSET,
    Folder,
    Lines,
    Loop,
    Packages,
    Price,
    check_keywords,
    check_pool_keywords,
    given,
)
from tidemill.cluster.options.request import Dialect, Request, parse_request
from tidemill.cluster.options.scripts import shell_script, worker_command
from tidemill.cluster.options.sizes import resized, shortened, with_sizes
from tidemill.cluster.options.slurm_dialect import SlurmDialect
from tidemill.cluster.options.sources import ALIASES, Options
from tidemill.cluster.options.values import count, switch
from tidemill.cluster.spec import SpecCluster
from tidemill.cluster.specs import shape_of
from tidemill.config.settings import Settings, load, load_site
from tidemill.config.units import Duration, Size, parse_duration
from tidemill.model import campaigns
from tidemill.model.arguments import check_foreign_options, warn, whole_number
from tidemill.protocol.wire.address import every_interface, interface_if_present
from tidemill.protocol.wire.connection_file import state_folder
from tidemill.protocol.wire.security import Security
from tidemill.runtime.scratch import Scratch
from tidemill.scheduler.port import Notify
from tidemill.scheduler.server import Scheduler

_EPILOGUE_SECONDS = 3.0
_MOST_LOGS = 1000
# The constructor's arguments that cannot come from the settings.
_NOT_SETTINGS = (
    "n_workers",
    "run_directory",
    "price",
    "speed",
    "backend",
    "config_name",
    "name",
    "protocol",
    "silence_logs",
    "asynchronous",
    "loop",
)
_UNLISTED = (*ALIASES, "nanny", "worker_command")  # Taken for the sake of dask-jobqueue's users.
_UNSUPPORTED = ("scheduler_cls", "job_cls")
# Options of some batch systems. On the others, the first change nothing and the second are refused.
_MOOT_ELSEWHERE = ("use_stdin", "lsf_units")
_REFUSED_ELSEWHERE = ("resource_spec", "disk", "ncpus", "mem")
_MOVED = {
    "host": "scheduler_options={'host': ...}",
    "dashboard_address": "scheduler_options={'dashboard_address': ...}",
    "ip": "scheduler_options={'host': ...}",
    "diagnostics_port": "scheduler_options={'dashboard_address': ...}",
    "threads": "cores= and processes=",
    "threads_per_worker": "cores= and processes=",
}
# A pool that sets one of these does not inherit what was chosen to go with it.
_FOLLOWERS = {"cores": ("min_cores", "processes", "job_cpu", "ncpus"), "memory": ("job_mem", "mem")}
# How each limit is read, and how the site's value restrains the user's.
_LIMITS: dict[str, tuple[Callable[[Any], Any], Callable[..., Any]]] = {
    "poll_interval": (parse_duration, max),
    "submit_interval": (parse_duration, max),
    "cancel_interval": (parse_duration, max),
    "max_pending": (count, min),
    "max_array_size": (count, min),
    "command_timeout": (parse_duration, max),
}


@with_parameters
class BatchCluster(SpecCluster):
    """A cluster on any batch system, through a ``JobBackend`` that you write.

    It is also the base of ``SlurmCluster`` and the other batch clusters. Its settings are under
    ``jobqueue.batch``. See "Back ends for batch systems" in the reference.

    Examples
    --------
    >>> cluster = BatchCluster(backend=MyBackend(), cores=8, memory="24GB")  # doctest: +SKIP
    >>> cluster.adapt(maximum_jobs=4)  # doctest: +SKIP
    """

    config_name = "batch"
    _dialect: Dialect = SlurmDialect({})

    def __init__(
        self,
        n_workers: int = 0,
        *,
        cores: int | None = None,
        min_cores: int | None = None,
        memory: Size | None = None,
        processes: int | None = None,
        nodes: int | None = None,
        walltime: Duration | None = None,
        queue: Lines | None = None,
        account: str | int | None = None,
        job_name: str | None = None,
        job_cpu: int | None = None,
        job_mem: str | int | None = None,
        resource_spec: str | None = None,
        ncpus: int | None = None,
        mem: Size | None = None,
        disk: Size | None = None,
        resources: Mapping[str, Any] | None = None,
        environment: Packages | None = None,
        job_extra_directives: Lines | Mapping[str, Any] | None = None,
        job_directives_skip: Lines | None = None,
        job_script_prologue: Lines | None = None,
        job_script_epilogue: Lines | None = None,
        python: Folder | None = None,
        shebang: str | None = None,
        worker_extra_args: Lines | None = None,
        interface: str | None = None,
        local_directory: Folder | None = None,
        log_directory: Folder | None = None,
        death_timeout: Duration | None = None,
        shared_temp_directory: Folder | None = None,
        scheduler_options: Mapping[str, Any] | None = None,
        security: bool | Security | None = None,
        idle_timeout: Duration | None = None,
        use_allocation: bool | None = None,
        use_stdin: bool | None = None,
        lsf_units: str | None = None,
        poll_interval: Duration | None = None,
        submit_interval: Duration | None = None,
        cancel_interval: Duration | None = None,
        max_pending: int | None = None,
        max_array_size: int | None = None,
        command_timeout: Duration | None = None,
        submit_command_extra: Lines | None = None,
        cancel_command_extra: Lines | None = None,
        submit_command: Lines | None = None,
        cancel_command: Lines | None = None,
        run_directory: Folder | None = None,
        price: Price | None = None,
        speed: float = 1,
        backend: JobBackend | None = None,
        config_name: str | None = None,
        name: str | None = None,
        protocol: str | None = None,
        silence_logs: int | str | None = logging.WARNING,
        asynchronous: bool = False,
        loop: Loop | None = None,
        **options: Any,
    ) -> None:
        self._campaign: Path | None = options.pop("_campaign", None)  # Its folder.
        arguments = given(locals(), without=_NOT_SETTINGS, unset=None)
        for old in _MOVED.keys() & arguments.keys():
            raise ValueError(f"{type(self).__name__} does not take {old}=. Use {_MOVED[old]}.")
        has_own = type(self)._make_backend is not BatchCluster._make_backend
        if not (backend is None if has_own else isinstance(backend, JobBackend)):
            raise TypeError(
                f"{type(self).__name__} cannot use backend={backend!r}. Give an instance of a "
                "subclass of JobBackend, as in BatchCluster(backend=MyBackend(), ...)."
            )
        self.config_name = config_name or self.config_name
        self._settings = settings = load()
        chosen = Options(settings, self.config_name, arguments)
        self._limits = _read_limits(chosen, self.config_name)
        self._read_own_options(chosen)
        others = {key: value for key, value in options.items() if key in chosen.unused}
        check_keywords(type(self).__name__, others, BatchCluster.__init__, _UNLISTED, _UNSUPPORTED)
        for_scheduler = chosen.take("scheduler_options", _as_keywords, {})
        idle = chosen.take("idle_timeout", _as_given, for_scheduler.pop("idle_timeout", None))
        security = chosen.take("security", _as_security, True)
        self._idle_timeout = settings.resolve("scheduler.idle-timeout", idle, "idle_timeout")
        if protocol and protocol.startswith("tls") and security is False:
            warn(f"protocol={protocol!r} has no effect with security=False. Remove one of them.")
        self._shared = chosen.take("shared_temp_directory", str)
        for moot in chosen.unused.keys() & _MOOT_ELSEWHERE:
            warn(f"{moot}={chosen.unused.pop(moot)!r} has no effect on {type(self).__name__}.")
        self._arguments = dict(chosen.unused)
        request = self._read_request(chosen)
        chosen.warn_of_unknown_keys()
        self._scratch: Scratch | None = None
        if self._campaign is None:
            self._scratch = Scratch("run", self._shared or state_folder() / "runs")
            self._folder = Path(self._scratch.path)
        else:
            self._folder = self._campaign / campaigns.JOBS
            self._folder.mkdir(exist_ok=True)
        self._backend = self._make_backend() if backend is None else backend
        logs.forget_old(self._folder)
        template = self._template(request)
        jobs = self._first_jobs(request, whole_number(n_workers, "n_workers"))
        users_file = for_scheduler.get("scheduler_file")
        if not {"host", "interface"} & for_scheduler.keys():
            for_scheduler["interface"] = interface_if_present(request.interface)
        for_scheduler = {
            "host": every_interface(),
            "dashboard_address": ":8787",
            "protocol": protocol,
            "security": security,
            **for_scheduler,
            "scheduler_file": [self._folder / "scheduler.json", *filter(None, [users_file])],
        }
        super().__init__(
            workers={f"default-{number}": template for number in range(jobs)},
            scheduler={"cls": Scheduler, "options": for_scheduler},
            worker=template,
            asynchronous=asynchronous,
            loop=loop,
            silence_logs=silence_logs,
            name=name,
            run_directory=run_directory,
            price=price,
            speed=speed,
        )

    @property
    def job_header(self) -> str:
        """The directives in ``job_script()``, such as its ``#SBATCH`` lines."""
        return "\n".join(self._header(_request_of(self.new_spec)))

    @property
    def log_directory(self) -> Path:
        """The folder in which the main pool's jobs write their logs. It outlasts the cluster."""
        return Path(_request_of(self.new_spec).log_directory)

    @property
    def workers(self) -> dict[Any, Any]:
        """The cluster's jobs, by name. Each has a ``job_id``, a ``state`` and a ``reason``.

        The state and the reason are in the batch system's own words, such as ``"PENDING"`` and
        ``"Priority"``. A job that has yet to be submitted has the state ``"UNSUBMITTED"``.
        """
        self._await_start()
        table = self._provisioner.table
        taken = (job.seat.name for job in list(table.jobs.values()) if job.nodes)
        return {name: BatchSeat(name, table) for name in (*list(self.worker_spec), *taken)}

    def job_script(self) -> str:
        """Return the script that is submitted for each job of the main pool.

        Print it to check your options before anything is submitted.
        """
        return self._script_for(_request_of(self.new_spec))

    def scale(  # type: ignore[override]  # The order of dask-jobqueue's arguments.
        self,
        n: int | None = None,
        jobs: int | None = 0,
        memory: Size | None = None,
        cores: float | None = None,
    ) -> Any:
        """Set the size of the main pool, by submitting or giving back jobs.

        This returns at once; ``client.wait_for_workers`` waits for the workers to come. The size is
        rounded up to whole jobs, and if you give it in several ways, the largest wins. A job that
        reaches its walltime is replaced only when there is work. On an asynchronous cluster,
        awaiting it is optional.

        Parameters
        ----------
        n
            How many workers to have. A job has ``processes`` workers on each of its nodes.
        jobs
            How many jobs to have. The default is 0.
        memory
            How much memory to have in all, as bytes or as text such as ``"200 GB"``.
        cores
            How many cores to have in all.

        Raises
        ------
        ValueError
            If an amount is negative or cannot be read.
        RuntimeError
            If the cluster is closed.

        Examples
        --------
        >>> cluster.scale(jobs=2)  # doctest: +SKIP
        """
        return super().scale(n or 0, memory=memory, cores=cores, jobs=jobs)

    def add_pool(
        self,
        name: str,
        *,
        minimum: int = 0,
        maximum: float | None = None,
        minimum_jobs: int | None = None,
        maximum_jobs: float | None = None,
        patience: Duration | None = None,
        price: Price | None = None,
        speed: float = 1,
        cores: int | None = UNSET,
        min_cores: int | None = UNSET,
        memory: Size | None = UNSET,
        processes: int | None = UNSET,
        nodes: int | None = UNSET,
        walltime: Duration | None = UNSET,
        queue: Lines | None = UNSET,
        account: str | int | None = UNSET,
        job_name: str | None = UNSET,
        job_cpu: int | None = UNSET,
        job_mem: str | int | None = UNSET,
        resource_spec: str | None = UNSET,
        ncpus: int | None = UNSET,
        mem: Size | None = UNSET,
        disk: Size | None = UNSET,
        resources: Mapping[str, Any] | None = UNSET,
        environment: Packages | None = UNSET,
        job_extra_directives: Lines | Mapping[str, Any] | None = UNSET,
        job_directives_skip: Lines | None = UNSET,
        job_script_prologue: Lines | None = UNSET,
        job_script_epilogue: Lines | None = UNSET,
        python: Folder | None = UNSET,
        shebang: str | None = UNSET,
        worker_extra_args: Lines | None = UNSET,
        interface: str | None = UNSET,
        local_directory: Folder | None = UNSET,
        log_directory: Folder | None = UNSET,
        death_timeout: Duration | None = UNSET,
        **options: Any,
    ) -> Any:
        """Add a pool of jobs of another kind, for the tasks that the main pool cannot run.

        The pool always adapts to its work, within its own bounds, while ``scale`` and ``adapt``
        govern the main pool. A task makes the first pool grow that fits it: the main one, then the
        others in the order in which they were added. See "Scaling" in the reference.

        The options from ``cores`` on mean what they do in the cluster's constructor. The pool keeps
        the cluster's value of any that you leave out, and None goes back to the settings or the
        default. If you give ``cores``, the cluster's ``min_cores``, ``processes``, ``job_cpu`` and
        ``ncpus`` are not kept, and if you give ``memory``, its ``job_mem`` and ``mem`` are not.

        Parameters
        ----------
        name
            The pool's name, of up to 40 letters, digits, ``-`` and ``_``.
        minimum, maximum
            The fewest and the most workers, not jobs. The defaults are 0 and no limit.
        minimum_jobs, maximum_jobs
            The same bounds in jobs. If you give both kinds, the tighter wins.
        patience
            How long a job may stay in the queue before the next pool that fits the work is asked as
            well. By default it is twice the pool's usual wait, and at least a minute.
        price
            What a core-hour costs, for ``client.deadline`` and the bill. Give a number; a dict from
            hours of the day to the price from then on, such as ``{7: 0.18, 21: 0.06}``; a list with
            a price for each hour from midnight; or the path of a CSV file. By default it is free.
        speed
            How many times as fast as a pool of speed 1 it runs a task. The default is 1.
        cores, min_cores, memory, processes, nodes, walltime, disk
            The size of each job.
        job_cpu, job_mem, resource_spec, ncpus, mem
            What the batch system is asked for, if that should differ.
        queue, account, job_name, job_extra_directives, job_directives_skip
            What else the batch system is told.
        job_script_prologue, job_script_epilogue, python, shebang, environment
            What the job's script runs.
        resources, worker_extra_args, interface, local_directory, log_directory, death_timeout
            How the workers are set up.
        **options
            The old names of dask-jobqueue, as in the constructor.

        Raises
        ------
        ValueError
            If the name is taken or not allowed, or a value cannot be read.
        TypeError
            If a keyword is unknown, or is one that only the whole cluster takes.

        Examples
        --------
        >>> gpu = {"queue": "gpu", "job_extra_directives": ["--gpus=1"]}
        >>> cluster.add_pool("gpu", processes=1, maximum=4, **gpu)  # doctest: +SKIP
        >>> client.submit(train, resources={"gpus": 1})  # doctest: +SKIP
        """
        check_pool_keywords(BatchCluster, options, _UNLISTED, _UNSUPPORTED)
        return super().add_pool(**given(locals()))

    def new_worker_spec(self) -> dict[Any, Spec]:
        """Return ``{name: specification}`` for one more job of the main pool."""
        assert self.new_spec is not None
        names = (f"default-{number}" for number in self._job_numbers)
        return {next(filter(self._provisioner.plan.is_free, names)): self.new_spec}

    def __repr__(self) -> str:
        seats = self.workers.values() if self._backend_calls else ()
        states = [f"{seat.state} {seat.reason}".strip() for seat in seats]
        counts = (f", {states.count(state)} {state}" for state in dict.fromkeys(states))
        return f"{super().__repr__()[:-1]}{''.join(counts)})"

    def _make_backend(self) -> JobBackend:
        raise NotImplementedError

    def _first_jobs(self, request: Request, workers: int) -> int:
        return -(-workers // (request.processes * request.nodes))

    @property
    def _array_index(self) -> str:
        """Shell text for a job's place in its array, or nothing if there are no arrays."""
        return ""

    def _header(self, request: Request) -> list[str]:
        return []

    def _render(self, request: Request, command: str) -> str:
        """The script of a job that runs this command."""
        return shell_script(request, [], command)

    def _script_for(self, request: Request, tokens: Sequence[str] = ("NAME.0",)) -> str:
        command = worker_command(
            request, self._folder / "scheduler.json", tokens, self._array_index
        )
        return self._render(request, command)

    def _read_own_options(self, options: Options) -> None:
        """Take the options that only one batch system has."""

    def _read_request(self, options: Options) -> Request:
        request = with_sizes(parse_request(options, self._settings, self._dialect), self._dialect)
        environment = options.take("environment", _as_given)
        refused = (*_UNSUPPORTED, *_REFUSED_ELSEWHERE)
        check_foreign_options(type(self).__name__, options.unused, ["nanny"], refused)
        if environment is None:
            return request
        if request.python:
            raise ValueError("environment= makes its own Python. Remove it, or remove python=.")
        return dataclasses.replace(request, environment=prepare(environment, self._shared))

    def _template(self, request: Request) -> Spec:
        folder = request.log_directory or str(logs.default_folder(self._folder))
        if self._campaign is not None:
            folder = request.log_directory or str(self._campaign / campaigns.JOB_LOGS)
            settings = request.worker_settings._replace(
                campaign=str(self._campaign), is_at_home=self.config_name == "local"
            )
            request = dataclasses.replace(request, worker_settings=settings)
        request = dataclasses.replace(request, log_directory=folder)
        self._script_for(request)  # What cannot be written is refused now, not at the first job.
        return _spec_of(request)

    def _job_logs(self) -> dict[str, str]:
        found = {}
        for job_id in self._provisioner.table.latest_ids(_MOST_LOGS):
            with contextlib.suppress(Exception):
                if (text := self._backend.log(job_id)) is not None:
                    found[f"Job {job_id}"] = text
        return found

    def _pool_template(self, name: str, options: dict[str, Any]) -> Spec:
        own = {ALIASES.get(key, key) for key in options}
        own.update(*(_FOLLOWERS.get(key, ()) for key in options))
        inherited = {k: v for k, v in self._arguments.items() if ALIASES.get(k, k) not in own}
        merged = Options(self._settings, self.config_name, {**inherited, **options})
        return self._template(self._read_request(merged))

    @property
    def _traits(self) -> Traits:
        backend, keeps_logs = self._backend, type(self._backend).log is not JobBackend.log
        return Traits(backend.name, bool(self._array_index), backend.has_dependencies, keeps_logs)

    def _make_provisioner(self) -> Provisioner:
        table = JobTable(self._limits, self._traits, str(self._folder))
        return Provisioner(self._port.view, _describe, table, self._idle_timeout or math.inf)

    def _job_backend(self) -> JobBackend:
        return self._backend

    def _prepare(self, submission: Submit) -> JobRequest:
        """Write the script. This runs off the loop."""
        request, script = _request_of(submission.jobs[0].seat.spec), Path(submission.script)
        if request.is_part:
            self._check_part(submission.pool, request)
        if (seconds := submission.jobs[0].walltime) is not None:
            request = shortened(request, seconds, self._dialect)
        text = self._script_for(request, [job.token for job in submission.jobs])
        script.write_text(text, errors="surrogateescape")
        script.chmod(0o700)
        Path(request.log_directory).mkdir(mode=0o700, parents=True, exist_ok=True)
        return JobRequest(
            seats=tuple(job.seat.name for job in submission.jobs),
            script=submission.script,
            name=request.job_name,
            cores=request.job_cpu,
            memory=request.memory,
            nodes=request.nodes,
            walltime=request.expected.seconds,
            has_default_walltime=request.walltime is None,
            queue=request.queue,
            account=request.account,
            directives=request.directives,
            log_directory=request.log_directory,
            after=submission.after,
        )

    def _check_part(self, pool: str, request: Request) -> None:
        """Called off the loop before a job is submitted that is smaller than its pool's."""

    @property
    def _system(self) -> str:
        return self.config_name

    @property
    def _keeps_budget(self) -> bool:
        return self._campaign is None  # A campaign's journal has what its jobs have spent.

    def _adopt(self, event: Adopt) -> None:
        """For a campaign, before it starts."""
        self._provisioning.handle(event)

    async def _before_jobs(self, backend: BackendCalls) -> None:
        earlier = self._port.read_note("jobs-folder")
        self._port.write_note("jobs-folder", str(self._folder))
        try:
            if Path(earlier).name.startswith("tidemill-run-"):
                await backend.cancel_all_of(earlier)
        except Exception as error:
            self._port.obey([Notify(f"An earlier run may have left jobs: {error}")])

    async def _close(self) -> None:
        await self._background.close()
        await self._scheduler.close()
        jobs = self._provisioner.table.jobs.values()
        if any(job.nodes and _request_of(job.seat.spec).epilogue for job in jobs):
            await asyncio.sleep(_EPILOGUE_SECONDS)
        await super()._close()
        if self._scratch is not None:
            self._scratch.remove()


def _spec_of(request: Request) -> Spec:
    workers = request.processes * request.nodes
    group = {"group": [f"-{n}" for n in range(workers)]} if workers > 1 else {}
    return {"cls": BatchSeat, "options": {"request": request}, **group}


def _request_of(spec: Spec | None) -> Request:
    assert spec is not None
    request: Request = spec["options"]["request"]
    return request


def _describe(spec: Spec) -> JobShape:
    request = _request_of(spec)
    cores = (request.expected.cores or request.job_cpu) * request.nodes
    seconds, lifetime = request.expected.seconds, request.flags.lifetime

    @functools.cache
    def with_workers(workers: int) -> Spec:
        if workers >= request.processes:
            return spec
        kept = {name: value for name, value in spec.items() if name != "group"}
        return {**kept, **_spec_of(resized(request, workers))}

    return JobShape(
        worker=shape_of(spec),
        cores=cores,
        walltime=seconds,
        longest_stay=lifetime,
        log_directory=request.log_directory,
        label=f"{pool_of(spec)}: {cores} cores in {request.queue or 'the default queue'}",
        may_be_shortened=request.may_be_shortened,
        is_part=request.is_part,
        fewest_workers=request.fewest_workers,
        resized=with_workers if request.fewest_workers else None,
    )


def _as_given(value: Any) -> Any:
    return value


def _as_security(value: Any) -> Any:
    return switch(value) if isinstance(value, (str, int)) else value


def _as_keywords(options: Any) -> dict[str, Any]:
    return {str(key).replace("-", "_"): value for key, value in dict(options).items()}


def _read_limits(options: Options, section: str) -> Limits:
    site: Settings = load_site()
    values = {}
    for field in dataclasses.fields(Limits):
        parse, restrain = _LIMITS[field.name]
        chosen = options.take(field.name, parse, field.default)
        values[field.name] = restrain(
            chosen, Options(site, section, {}).take(field.name, parse, chosen)
        )
    return Limits(**values)
