"""A cluster on this machine."""

import logging
import math
from collections.abc import Mapping, Sequence
from typing import Any

from tidemill.adaptive.limits.headroom import Headroom
from tidemill.cluster.backends.local_processes import NodeProcess, ProcessWorker
from tidemill.cluster.core.plan import Spec
from tidemill.cluster.core.provisioner import Provisioner
from tidemill.cluster.options.environments import prepare
from tidemill.cluster.options.keywords import (
    UNSET,
    Folder,
    Loop,
    Packages,
    Price,
    check_keywords,
    check_pool_keywords,
    given,
)
from tidemill.cluster.spec import SpecCluster
from tidemill.config.units import Duration, Size
from tidemill.model.arguments import whole_number
from tidemill.protocol.wire.security import Security
from tidemill.runtime import stand_in
from tidemill.runtime.machine import core_count, memory_bytes, processes_and_threads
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
    """A scheduler and workers on this machine.

    With no arguments, it starts one single-threaded worker process for each core that your program
    may use. Use it in a ``with`` block, or call ``close`` when you are done.

    Parameters
    ----------
    name
        The cluster's name in messages and on the dashboard. By default it is random. A number here
        is taken as ``n_workers``, so ``LocalCluster(4)`` has four workers.
    n_workers
        How many workers to start with. By default there are enough to use every core.
    threads_per_worker
        How many tasks each worker runs at once. The default is 1, or one for each core with
        ``processes=False``.
    processes
        Whether each worker is a process of its own, which is the default. With False, workers are
        threads of your program, so a task that crashes takes your program with it.
    loop
        The event loop to run on. By default a blocking cluster has a thread of its own.
    memory_limit
        The memory that each worker may use: bytes, text such as ``"4 GB"``, a fraction of the
        machine's, or 0 or None for no limit. The default, ``"auto"``, is the worker's share by
        cores. Limits are enforced only for worker processes on Linux.
    resources
        What each worker offers to tasks that ask for it, such as ``{"gpus": 1}``. The default is
        the setting ``worker.resources``.
    host
        The address on which the scheduler listens. By default only this machine can reach it.
    ip
        Another name for ``host``.
    interface
        A network interface to listen on instead, such as ``"ib0"``.
    protocol
        ``"tcp"``, the default, or ``"tls"``, which encrypts connections on this machine too.
    security
        Whether connections use mutual TLS, with a certificate that is made for this cluster. By
        default they do if other machines can reach the scheduler. Peers must prove the cluster's
        secret either way. A ``Security`` object counts as True if it asks for encryption.
    scheduler_port
        The scheduler's port. The default, 0, picks a free one.
    dashboard_address
        Where the dashboard is served: a port, ``":8787"`` (the default), ``"host:port"``, or None
        for no dashboard. If the port is taken, a free one is used; see ``dashboard_link``.
    silence_logs
        The lowest level of Tidemill's log messages to show while the cluster lives, such as
        ``"error"`` or ``logging.INFO``. The default is ``logging.WARNING``.
    asynchronous
        Whether methods return awaitables, for use inside ``async def``. By default they block.
    local_directory
        The folder for large results and other scratch files. The default is the setting
        ``temporary-directory``, or else the system's temporary folder.
    death_timeout
        How long a new worker tries to reach the scheduler. The default is the setting
        ``comm.timeouts.connect``, 30 s.
    env
        Environment variables for the worker processes, on top of your program's own.
    environment
        More packages for the workers, such as ``{"pip": ["scipy==1.14"]}``. They are installed
        once, in a virtual environment on top of yours, and reused for the same list.
    preload
        Names of modules, paths of scripts or pieces of code that each worker runs first. The
        default is the setting ``worker.preload``.
    run_directory
        A folder in which results are recorded, so that a program that was killed can resume.
        By default nothing is recorded.
    price, speed
        The main pool's price for each core-hour and its relative speed, as in ``add_pool``.
    worker_class
        A subclass of ``Worker`` to use. Its workers run inside your program.
    scheduler_kwargs
        More options for the ``Scheduler``, such as ``{"allowed_failures": 1}``.
    **options
        Options of dask's that mean nothing here, such as ``nanny``, are ignored.

    Raises
    ------
    ValueError
        If a value cannot be read, or ``env`` or ``environment`` is given without worker processes.
    TypeError
        If a keyword is unknown.
    NotImplementedError
        For an option of dask's that Tidemill lacks and that would matter, such as ``lifetime``.

    Examples
    --------
    >>> with LocalCluster(n_workers=2) as cluster, Client(cluster) as client:
    ...     client.submit(sum, [1, 2, 3]).result()
    6
    """

    def __init__(
        self,
        name: str | None = None,
        n_workers: int | None = None,
        threads_per_worker: int | None = None,
        processes: bool | None = None,
        loop: Loop | None = None,
        *,
        memory_limit: Size | None = "auto",
        resources: Mapping[str, Any] | None = None,
        host: str | None = None,
        ip: str | None = None,
        interface: str | None = None,
        protocol: str | None = None,
        security: bool | Security | None = None,
        scheduler_port: int = 0,
        dashboard_address: str | int | None = ":8787",
        silence_logs: int | str | None = logging.WARNING,
        asynchronous: bool = False,
        local_directory: Folder | None = None,
        death_timeout: Duration | None = None,
        env: Mapping[str, Any] | None = None,
        environment: Packages | None = None,
        preload: Folder | Sequence[Folder] | None = None,
        run_directory: Folder | None = None,
        price: Price | None = None,
        speed: float = 1,
        worker_class: type | str | None = None,
        scheduler_kwargs: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> None:
        check_keywords(
            "LocalCluster",
            options,
            LocalCluster.__init__,
            _HARMLESS,
            worker_options.UNSUPPORTED,
            elsewhere=lambda: {"min_cores": "a batch cluster, such as SlurmCluster"},
        )
        if isinstance(name, int) and n_workers is None:  # A cluster is never named by a number.
            name, n_workers = None, name
        if getattr(worker_class, "__name__", str(worker_class)).rpartition(".")[2] == "Nanny":
            worker_class, processes = None, True
        in_process = worker_class is not None or (processes is not None and not processes)
        if in_process and (env or environment):
            raise ValueError("env and environment need worker processes. Use processes=True.")
        cores = core_count()
        threads = threads_per_worker or (cores if in_process else 1)
        if stand_in.is_installed and not threads_per_worker:
            usual = threads if in_process else processes_and_threads(cores)[1]
            threads = math.ceil(cores / n_workers) if n_workers else usual
        each: dict[str, Any] = {
            "nthreads": threads,
            "memory_limit": memory_limit,
            "resources": resources,
        }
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
        threads_per_worker: int | None = UNSET,
        memory_limit: Size | None = UNSET,
        resources: Mapping[str, Any] | None = UNSET,
        env: Mapping[str, Any] | None = UNSET,
        environment: Packages | None = UNSET,
        **options: Any,
    ) -> Any:
        """Add a pool of workers of another kind, for the tasks that the main pool cannot run.

        The pool always adapts to its work, within its own bounds, while ``scale`` and ``adapt``
        govern the main pool. A task makes the first pool grow that fits it: the main one, then the
        others in the order in which they were added. See "Scaling" in the reference.

        Parameters
        ----------
        name
            The pool's name, of up to 40 letters, digits, ``-`` and ``_``.
        minimum, maximum
            The fewest and the most workers. The defaults are 0 and no limit.
        minimum_jobs, maximum_jobs
            The same, since each worker is a job here.
        patience
            How long a worker may take to start before the next pool that fits the work is asked as
            well. By default it is twice the pool's usual wait, and at least a minute.
        price
            What a core-hour costs, for ``client.deadline`` and the bill. Give a number; a dict from
            hours of the day to the price from then on, such as ``{7: 0.18, 21: 0.06}``; a list with
            a price for each hour from midnight; or the path of a CSV file. By default it is free.
        speed
            How many times as fast as a pool of speed 1 it runs a task. The default is 1.
        threads_per_worker, memory_limit, resources, env, environment
            As in ``LocalCluster``. The pool keeps the cluster's value of any that you leave out.
        **options
            ``nthreads`` is another name for ``threads_per_worker``.

        Raises
        ------
        ValueError
            If the name is taken or not allowed, or a value cannot be read.
        TypeError
            If a keyword is unknown.

        Examples
        --------
        >>> with LocalCluster(n_workers=1) as cluster, Client(cluster) as client:
        ...     cluster.add_pool("licensed", resources={"licence": 1}, maximum=1)
        ...     client.submit(lambda: get_worker().name, resources={"licence": 1}).result()
        'licensed-0'
        """
        check_pool_keywords(LocalCluster, options, ["nthreads"])
        return super().add_pool(**given(locals()))

    def _pool_template(self, name: str, options: dict[str, Any]) -> Spec:
        if "threads_per_worker" in options:
            options["nthreads"] = options.pop("threads_per_worker")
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
            self._node.spawn(self._port.local_access)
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
