"""A cluster on this machine."""

import logging
import math
import time
from collections.abc import Iterable, Mapping
from typing import Any

from tidemill.adaptive.limits.headroom import Headroom, Load
from tidemill.adaptive.pools import PoolView
from tidemill.cluster.backends.local_processes import NodeProcess, ProcessWorker
from tidemill.cluster.options.environments import prepare
from tidemill.cluster.spec import SpecCluster
from tidemill.cluster.specs import Spec
from tidemill.model.arguments import check_foreign_options, whole_number
from tidemill.model.resources import Offer
from tidemill.runtime.machine import core_count, memory_bytes
from tidemill.scheduler.server import Scheduler
from tidemill.worker.executor.setup import dask_settings
from tidemill.worker.nodes.inprocess import Worker
from tidemill.worker.shared import options as worker_options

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
        self._headroom = Headroom(cores, memory_bytes(), shape.nthreads)
        self._node = None if in_process else NodeProcess(local_directory, death_timeout, preload)
        if self._node is None:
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

    def _within_machine(self, pool: PoolView, wanted: int, *, cautious: bool) -> int:
        if pool is not self._planner.main:
            return min(wanted, max(1, int(core_count() // pool.threads)))
        workers = [each for each in self._scheduler.workers.values() if each.name in self.workers]
        processes = {worker.pid: worker for worker in workers}.values()
        load = Load(
            workers=len(workers),
            busy_slots=sum(worker.busy_slots for worker in workers),
            cpu=sum(worker.cpu for worker in processes),
            memory=sum(worker.memory for worker in processes) if self._node else 0,
        )
        return self._headroom.limit(wanted, pool.planned, load, time.monotonic(), cautious=cautious)

    def _within_reach(self, offers: Iterable[Offer]) -> list[Offer]:
        """What such workers can come to give one task on this node, as things are set."""
        self._survey()
        pools, threads = self._planner.pools.values(), self._scheduler._state.roster.threads
        disk = {"disk": self._node.free_disk()} if self._node else {}
        limited = list[Offer]()
        for offer in offers:
            reaches = [pool.reach for pool in pools if pool.offer == offer]
            if not reaches:  # Its spec was edited by hand.
                cores = max(threads, self._planner.main.reach.get("cores", 0))
                reaches = [{"cores": cores} if offer["cores"] == math.inf else {}]
            free = disk if offer["disk"] == math.inf else {}
            limited += ({**offer, **reach, **free} for reach in reaches)
        return limited

    async def _start(self) -> None:
        self._planner.machine_cores = core_count()
        self._scheduler._state.supply.within_reach = self._within_reach
        if self._node is not None:
            self._node.spawn(self._scheduler)
        await super()._start()
        if self._dask_settings:
            self._scheduler._driver.setups.add(*dask_settings.setup_for(self._dask_settings))
        if self._node is not None:
            await self._node.connect()

    async def _close(self) -> None:
        await self._background.close()
        await self._scheduler.close()
        if self._node is not None:
            await self._node.close()
        await super()._close()
