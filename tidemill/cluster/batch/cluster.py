"""What all clusters on a batch system share: dask-jobqueue's arguments, seats and a run folder."""

import asyncio
import contextlib
import dataclasses
import logging
import subprocess
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tidemill.adaptive.arrivals import Arrivals
from tidemill.cluster.backends import logs
from tidemill.cluster.backends.interface import JobBackend
from tidemill.cluster.batch.fleet import BatchFleet, Seat
from tidemill.cluster.core.job_table import LEAST_WAIT_SECONDS, Limits
from tidemill.cluster.options.environments import prepare
from tidemill.cluster.options.request import ALIASES, Options, Request, count, parse_request, switch
from tidemill.cluster.options.scripts import worker_command
from tidemill.cluster.spec import SpecCluster
from tidemill.cluster.specs import Spec
from tidemill.config.settings import Settings, load, load_site
from tidemill.config.units import parse_duration
from tidemill.model.arguments import check_foreign_options, whole_number
from tidemill.protocol.wire.address import interface_if_present
from tidemill.protocol.wire.connection_file import state_folder
from tidemill.runtime.scratch import Scratch
from tidemill.scheduler.server import Scheduler

_LOG_BYTES = 2**16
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
    config_name: str

    def __init__(
        self,
        n_workers: int = 0,
        *,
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
        self._backend = self._make_backend()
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
        assert self.new_spec is not None
        return Path(self.new_spec["options"]["request"].log_directory)

    def job_script(self) -> str:
        """The script of the main pool's jobs."""
        assert self.new_spec is not None
        return self._script_for(self.new_spec["options"]["request"])

    def _script_for(self, request: Request) -> str:
        command = worker_command(request, self._folder / "scheduler.json", ["NAME.0"])
        return self._backend.script(request, command)

    def scale(  # type: ignore[override]  # The order of dask-jobqueue's arguments.
        self, n: int | None = None, jobs: int | None = 0, memory: Any = None, cores: Any = None
    ) -> Any:
        """Have enough jobs for this many workers, this many jobs, this memory and these cores."""

        def wake() -> None:
            if isinstance(self._fleet, BatchFleet):
                self._fleet.wake()

        result = super().scale(n or 0, memory=memory, cores=cores, jobs=jobs)
        self._change_plan(wake)
        return result

    def new_worker_spec(self) -> dict[Any, Spec]:
        assert self.new_spec is not None
        names = (f"default-{number}" for number in self._job_numbers)
        return {next(name for name in names if name not in self._worker_spec): self.new_spec}

    def __repr__(self) -> str:
        states = [f"{seat.state} {seat.reason}".strip() for seat in list(self._instances.values())]
        counts = (f", {states.count(state)} {state}" for state in dict.fromkeys(states))
        return f"{super().__repr__()[:-1]}{''.join(counts)})"

    def _make_backend(self) -> JobBackend:
        raise NotImplementedError

    def _new_arrivals(self) -> Arrivals:
        return Arrivals(LEAST_WAIT_SECONDS)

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
        return {"cls": Seat, "options": {"request": request}, **group}

    def _job_logs(self) -> dict[str, str]:
        found = {}
        for request, job_id in (
            list(self._fleet.submitted) if isinstance(self._fleet, BatchFleet) else ()
        ):
            with contextlib.suppress(OSError, subprocess.SubprocessError):
                if path := self._backend.log_of(request, job_id):
                    found[f"Job {job_id}"] = logs.tail(path, _LOG_BYTES)
        return found

    def _pool_template(self, name: str, options: dict[str, Any]) -> Spec:
        given = {ALIASES.get(key, key) for key in options}
        given.update(*(_FOLLOWERS.get(key, ()) for key in options))
        inherited = {k: v for k, v in self._arguments.items() if ALIASES.get(k, k) not in given}
        merged = Options(self._settings, self.config_name, {**inherited, **options})
        return self._template(self._read_request(merged))

    def _make_fleet(self) -> BatchFleet:
        return BatchFleet(
            self._scheduler._driver,
            self._worker_spec,
            self._instances,
            self._templates,
            self._backend,
            self._limits,
            self._folder,
            self._idle_timeout,
        )

    async def _before_jobs(self) -> None:
        if directory := self._scheduler._run_directory:
            earlier = await asyncio.to_thread(directory.swap_note, "jobs-folder", str(self._folder))
            try:
                if Path(earlier).name.startswith("tidemill-run-"):
                    await asyncio.to_thread(self._backend.cancel_all_of, earlier)
            except (OSError, subprocess.SubprocessError) as error:
                self._scheduler._driver.notify(f"An earlier run may have left jobs: {error}")

    async def _close(self) -> None:
        await super()._close()
        self._scratch.remove()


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
