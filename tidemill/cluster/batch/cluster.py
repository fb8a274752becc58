"""What all clusters on a batch system share: dask-jobqueue's arguments, seats and a run folder."""

import asyncio
import contextlib
import dataclasses
import logging
import math
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from tidemill.cluster.backends import logs
from tidemill.cluster.backends.calls import BackendCalls
from tidemill.cluster.backends.interface import JobBackend, JobRequest
from tidemill.cluster.batch.seats import BatchSeat
from tidemill.cluster.core.job_status import JobRefused
from tidemill.cluster.core.job_table import JobTable, Limits, Submit, Traits
from tidemill.cluster.core.plan import JobShape, Spec
from tidemill.cluster.core.provisioner import Provisioner
from tidemill.cluster.options.environments import prepare
from tidemill.cluster.options.request import ALIASES, Options, Request, count, parse_request, switch
from tidemill.cluster.options.scripts import shell_script, worker_command
from tidemill.cluster.spec import SpecCluster
from tidemill.cluster.specs import shape_of
from tidemill.config.errors import ConfigError
from tidemill.config.settings import Settings, load, load_site
from tidemill.config.units import parse_duration
from tidemill.model.arguments import check_foreign_options, whole_number
from tidemill.protocol.wire.address import interface_if_present
from tidemill.protocol.wire.connection_file import state_folder
from tidemill.runtime.scratch import Scratch
from tidemill.scheduler.port import Notify
from tidemill.scheduler.server import Scheduler

_EPILOGUE_SECONDS = 3.0
_MOST_LOGS = 1000
_HARMLESS = ("nanny", "use_stdin", "lsf_units")
_UNSUPPORTED = ("scheduler_cls", "job_cls", "resource_spec", "disk", "ncpus", "mem")
_MOVED = {
    "host": "scheduler_options={'host': ...}",
    "dashboard_address": "scheduler_options={'dashboard_address': ...}",
    "ip": "scheduler_options={'host': ...}",
    "diagnostics_port": "scheduler_options={'dashboard_address': ...}",
    "threads": "cores= and processes=",
    "threads_per_worker": "cores= and processes=",
}
# A pool that sets one of these does not inherit what was chosen to go with it.
_FOLLOWERS = {"cores": ("processes", "job_cpu"), "memory": ("job_mem",)}
# How each limit is read, and how the site's value restrains the user's.
_LIMITS: dict[str, tuple[Callable[[Any], Any], Callable[..., Any]]] = {
    "poll_interval": (parse_duration, max),
    "submit_interval": (parse_duration, max),
    "cancel_interval": (parse_duration, max),
    "max_pending": (count, min),
    "max_array_size": (count, min),
    "command_timeout": (parse_duration, max),
}


class BatchCluster(SpecCluster):
    """A cluster on any batch system, through a ``JobBackend``. See docs/backends.md."""

    config_name = "batch"
    _has_arrays = False

    def __init__(
        self,
        n_workers: int = 0,
        *,
        backend: JobBackend | None = None,
        name: str | None = None,
        asynchronous: bool = False,
        loop: Any = None,
        silence_logs: Any = logging.WARNING,
        config_name: str | None = None,
        protocol: str | None = None,
        run_directory: Any = None,
        price: Any = None,
        speed: float = 1,
        **arguments: Any,
    ) -> None:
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
        options = Options(settings, self.config_name, arguments)
        self._limits = _read_limits(options, self.config_name)
        scheduler_options = options.take("scheduler_options", _as_keywords, {})
        idle = options.take("idle_timeout", _as_given, scheduler_options.pop("idle_timeout", None))
        security = options.take("security", _as_security, True)
        self._read_own_options(options)
        self._idle_timeout = settings.resolve("scheduler.idle-timeout", idle, "idle_timeout")
        self._shared = options.take("shared_temp_directory", str)
        self._arguments = dict(options.unused)
        request = self._read_request(options)
        options.warn_of_unknown_keys()
        self._scratch = Scratch("run", self._shared or state_folder() / "runs")
        self._folder = Path(self._scratch.path)
        self._backend = self._make_backend() if backend is None else backend
        logs.forget_old(self._folder)
        template = self._template(request)
        jobs = -(-whole_number(n_workers, "n_workers") // (request.processes * request.nodes))
        if not {"host", "interface"} & scheduler_options.keys():
            scheduler_options["interface"] = interface_if_present(request.interface)
        scheduler_options = {
            "host": "0.0.0.0",
            "dashboard_address": ":8787",
            "protocol": protocol,
            "security": security,
            **scheduler_options,
            "scheduler_file": self._folder / "scheduler.json",
        }
        super().__init__(
            workers={f"default-{number}": template for number in range(jobs)},
            scheduler={"cls": Scheduler, "options": scheduler_options},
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
        lines = self.job_script().splitlines()[1:]
        return "\n".join(line for line in lines if line.startswith("#SBATCH"))

    @property
    def log_directory(self) -> Path:
        """Where the main pool's jobs write their logs. It outlasts the cluster."""
        return Path(_request_of(self.new_spec).log_directory)

    @property
    def workers(self) -> dict[Any, Any]:
        self._await_start()
        table = self._provisioner.table
        taken = (job.seat.name for job in list(table.jobs.values()) if job.nodes)
        return {name: BatchSeat(name, table) for name in (*list(self.worker_spec), *taken)}

    def job_script(self) -> str:
        """The script of the main pool's jobs."""
        return self._script_for(_request_of(self.new_spec))

    def scale(  # type: ignore[override]  # The order of dask-jobqueue's arguments.
        self, n: int | None = None, jobs: int | None = 0, memory: Any = None, cores: Any = None
    ) -> Any:
        """Have enough jobs for this many workers, this many jobs, this memory and these cores."""
        return super().scale(n or 0, memory=memory, cores=cores, jobs=jobs)

    def new_worker_spec(self) -> dict[Any, Spec]:
        assert self.new_spec is not None
        names = (f"default-{number}" for number in self._job_numbers)
        return {next(name for name in names if name not in self.worker_spec): self.new_spec}

    def __repr__(self) -> str:
        seats = self.workers.values() if self._backend_calls else ()
        states = [f"{seat.state} {seat.reason}".strip() for seat in seats]
        counts = (f", {states.count(state)} {state}" for state in dict.fromkeys(states))
        return f"{super().__repr__()[:-1]}{''.join(counts)})"

    def _make_backend(self) -> JobBackend:
        raise NotImplementedError

    def _render(self, request: Request, command: str) -> str:
        """The script of a job that runs this command."""
        return shell_script(request, [], command)

    def _script_for(self, request: Request, tokens: Sequence[str] = ("NAME.0",)) -> str:
        command = worker_command(request, self._folder / "scheduler.json", tokens)
        return self._render(request, command)

    def _read_own_options(self, options: Options) -> None:
        """Take the options that only one batch system has."""

    def _read_request(self, options: Options) -> Request:
        request = parse_request(options, self._settings)
        environment = options.take("environment", _as_given)
        check_foreign_options(type(self).__name__, options.unused, _HARMLESS, _UNSUPPORTED)
        if environment is None:
            return request
        if request.python:
            raise ValueError("environment= makes its own Python. Remove it, or remove python=.")
        return dataclasses.replace(request, environment=prepare(environment, self._shared))

    def _template(self, request: Request) -> Spec:
        folder = request.log_directory or str(logs.default_folder(self._folder))
        request = dataclasses.replace(request, log_directory=folder)
        self._script_for(request)  # What cannot be written is refused now, not at the first job.
        workers = request.processes * request.nodes
        group = {"group": [f"-{n}" for n in range(workers)]} if workers > 1 else {}
        return {"cls": BatchSeat, "options": {"request": request}, **group}

    def _job_logs(self) -> dict[str, str]:
        found = {}
        for job_id in self._provisioner.table.latest_ids(_MOST_LOGS):
            with contextlib.suppress(Exception):
                if (text := self._backend.log(job_id)) is not None:
                    found[f"Job {job_id}"] = text
        return found

    def _pool_template(self, name: str, options: dict[str, Any]) -> Spec:
        given = {ALIASES.get(key, key) for key in options}
        given.update(*(_FOLLOWERS.get(key, ()) for key in options))
        inherited = {k: v for k, v in self._arguments.items() if ALIASES.get(k, k) not in given}
        merged = Options(self._settings, self.config_name, {**inherited, **options})
        return self._template(self._read_request(merged))

    def _make_provisioner(self) -> Provisioner:
        backend, keeps_logs = self._backend, type(self._backend).log is not JobBackend.log
        traits = Traits(backend.name, self._has_arrays, backend.has_dependencies, keeps_logs)
        table = JobTable(self._limits, traits, str(self._folder))
        return Provisioner(self._port.view, _describe, table, self._idle_timeout or math.inf)

    def _job_backend(self) -> JobBackend:
        return self._backend

    def _prepare(self, submission: Submit) -> JobRequest:
        """Write the script. This runs off the loop."""
        request, script = _request_of(submission.jobs[0].seat.spec), Path(submission.script)
        try:
            text = self._script_for(request, [job.token for job in submission.jobs])
            script.write_text(text, errors="surrogateescape")
            script.chmod(0o700)
            Path(request.log_directory).mkdir(mode=0o700, parents=True, exist_ok=True)
        except (OSError, ConfigError) as error:
            raise JobRefused(str(error)) from None
        return JobRequest(
            seats=tuple(job.seat.name for job in submission.jobs),
            script=submission.script,
            name=request.job_name,
            cores=request.job_cpu,
            memory=request.memory,
            nodes=request.nodes,
            walltime=request.seconds,
            has_default_walltime=request.walltime is None,
            queue=request.queue,
            account=request.account,
            directives=request.directives,
            log_directory=request.log_directory,
            after=submission.after,
        )

    async def _before_jobs(self, backend: BackendCalls) -> None:
        earlier = await self._port.swap_note("jobs-folder", str(self._folder))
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
        self._scratch.remove()


def _request_of(spec: Spec | None) -> Request:
    assert spec is not None
    request: Request = spec["options"]["request"]
    return request


def _describe(spec: Spec) -> JobShape:
    request = _request_of(spec)
    cores = request.job_cpu * request.nodes
    return JobShape(shape_of(spec), cores, request.seconds, request.lifetime, request.log_directory)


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
