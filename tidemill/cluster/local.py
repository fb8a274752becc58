"""A cluster on this machine."""

import logging
import math
from collections.abc import Mapping
from typing import Any

from tidemill.adaptive.limits.headroom import Headroom
from tidemill.cluster.backends.local_processes import NodeProcess, ProcessWorker
from tidemill.cluster.core.plan import Spec
from tidemill.cluster.core.provisioner import Provisioner
from tidemill.cluster.options.environments import prepare
from tidemill.cluster.spec import SpecCluster
from tidemill.model.arguments import check_foreign_options, whole_number
from tidemill.runtime.machine import core_count, memory_bytes
from tidemill.scheduler.server import Scheduler
from tidemill.worker.shared import options as worker_options
from tidemill.worker.task.setup import dask_settings

_OF_PROCESSES = ("env", "environment")
_HARMLESS = (
    *worker_options.HARMLESS,
    "diagnostics_port",
    "worker_services",
    "service_kwargs",
    "blocked_handlers",
    "scheduler_sync_interval",
    "start",
)


class LocalCluster(SpecCluster):
    """By default, one single-threaded worker process for each core that this process may use."""

    def __init__(
        self,
        name: str | None = None,
        n_workers: int | None = None,
        threads_per_worker: int | None = None,
        processes: bool | None = None,
        loop: Any = None,
        *,
        memory_limit: Any = "auto",
        resources: Mapping[str, Any] | None = None,
        host: str | None = None,
        ip: str | None = None,
        interface: str | None = None,
        protocol: str | None = None,
        security: bool | None = None,
        scheduler_port: int = 0,
        dashboard_address: str | int | None = ":8787",
        silence_logs: Any = logging.WARNING,
        asynchronous: bool = False,
        local_directory: Any = None,
        death_timeout: Any = None,
        env: Mapping[str, Any] | None = None,
        environment: Mapping[str, Any] | None = None,
        preload: Any = None,
        run_directory: Any = None,
        price: Any = None,
        speed: float = 1,
        worker_class: Any = None,
        scheduler_kwargs: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> None:
        check_foreign_options("LocalCluster", options, _HARMLESS, worker_options.UNSUPPORTED)
        if isinstance(name, int) and n_workers is None:  # A cluster is never named by a number.
            name, n_workers = None, name
        in_process = worker_class is not None or (processes is not None and not processes)
        if in_process and (env or environment):
            raise ValueError("env and environment need worker processes. Use processes=True.")
        cores = core_count()
        threads = threads_per_worker or (cores if in_process else 1)
        each = {"nthreads": threads, "memory_limit": memory_limit, "resources": resources}
        shape = worker_options.shape_from_options(each)
        count = max(1, cores // shape.nthreads) if n_workers is None else n_workers
        each["resources"] = shape.resources  # As configured now, not when a worker starts.
        self._dask_settings = dask_settings.current_settings()  # Before a ``with`` undoes them.
        self._headroom = Headroom(cores, 0 if in_process else memory_bytes(), shape.nthreads)
        self._node = None if in_process else NodeProcess(local_directory, death_timeout, preload)
        if self._node is None:
            from tidemill.worker.nodes.inprocess import Worker  # It brings a whole worker's code.

            each |= {"local_directory": local_directory, "death_timeout": death_timeout}
            each |= {} if preload is None else {"preload": preload}
            template = {"cls": worker_class or Worker, "options": each}
        else:
            each |= {
                "node": self._node,
                "env": env,
                "environment": environment and prepare(environment),
            }
            template = {"cls": ProcessWorker, "options": each}
        scheduler_options = {
            "host": host or ip,
            "port": scheduler_port or None,
            "interface": interface,
            "protocol": protocol,
            "security": security,
            "dashboard_address": dashboard_address,
            **(scheduler_kwargs or {}),
        }
        super().__init__(
            workers=dict.fromkeys(range(whole_number(count, "n_workers")), template),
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

    def _pool_template(self, name: str, options: dict[str, Any]) -> Spec:
        if "threads_per_worker" in options:
            options["nthreads"] = options.pop("threads_per_worker")
        if unknown := options.keys() - {"nthreads", "memory_limit", "resources", *_OF_PROCESSES}:
            raise TypeError(f"add_pool got an unexpected keyword argument {min(unknown)!r}.")
        if self._node is None and options.keys() & _OF_PROCESSES:
            raise ValueError("env and environment need worker processes. Use processes=True.")
        if options.get("environment"):
            options["environment"] = prepare(options["environment"])
        return super()._pool_template(name, options)

    def _make_provisioner(self) -> Provisioner:
        provisioner = super()._make_provisioner()
        planner = provisioner.planner
        planner.machine_cores, planner.headroom = core_count(), self._headroom
        return provisioner

    def _disk(self) -> float:
        return self._node.free_disk() if self._node else math.inf

    async def _start(self) -> None:
        if self._node is not None:
            self._node.spawn(self._port)
        await super()._start()
        if self._dask_settings:
            self._port.add_setup(*dask_settings.setup_for(self._dask_settings))
        if self._node is not None:
            self._port.subscribe(self._node.on_event)
            await self._node.connect()

    async def _close(self) -> None:
        await self._background.close()
        await self._scheduler.close()
        if self._node is not None:
            await self._node.close()
        await super()._close()
