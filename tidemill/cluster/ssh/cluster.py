"""A cluster on lab machines."""

import asyncio
import functools
import logging
import shutil
from collections.abc import Mapping, Sequence
from typing import Any

from tidemill.cluster.controller import Adaptive
from tidemill.cluster.options.keywords import Folder, Loop, check_keywords
from tidemill.cluster.spec import SpecCluster
from tidemill.cluster.ssh.jobs import Lab, SSHJob
from tidemill.cluster.ssh.logins import parse_logins
from tidemill.cluster.ssh.worker_options import check_worker_class, parse_worker_options
from tidemill.config.settings import load
from tidemill.config.units import Size
from tidemill.model.arguments import whole_number
from tidemill.model.wording import counted
from tidemill.runtime.loops import asyncio_loop_of, call_on_loop
from tidemill.runtime.service import Done
from tidemill.scheduler.server import Scheduler

_HARMLESS = ("shutdown_on_close", "shutdown_scheduler", "scheduler_sync_interval")
# The keywords of dask's older SSHCluster, and other likely ones, with where each belongs.
_MOVED = {
    "scheduler_addr": "hosts=['localhost', ...]",
    "worker_addrs": "hosts=['localhost', ...]",
    "scheduler_port": "scheduler_options={'port': ...}",
    "dashboard_address": "scheduler_options={'dashboard_address': ...}",
    "security": "scheduler_options={'security': ...}",
    "nthreads": "worker_options={'nthreads': ...}",
    "nprocs": "worker_options={'n_workers': ...}",
    "memory_limit": "worker_options={'memory_limit': ...}",
    "worker_port": "worker_options={'port': ...}",
    "ssh_username": "connect_options={'username': ...}",
    "ssh_port": "connect_options={'port': ...}",
    "ssh_private_key": "connect_options={'client_keys': [...]}",
    "logdir": "cluster.get_logs()",
}


class SSHCluster(SpecCluster):
    """Workers on machines that you can log in to with ``ssh``, and a scheduler in this program.

    It runs the OpenSSH client with your own settings, so a host can be an alias from
    ``~/.ssh/config``. The machines need Python and Tidemill, but no shared folder, and they need
    not be able to reach this one. Each entry of ``hosts`` after the first is one job.

    The constructor returns once every host has its workers or has failed. A host that fails is
    reported and tried again later, while the others carry on.

    Parameters
    ----------
    hosts
        ``"localhost"`` for the scheduler, and then the workers' hosts. Each is a name, an address,
        ``"user@host"`` or ``"ssh://user@host:port"``. As in dask, the first gets no workers. If it
        is another machine, you get a warning, since the scheduler runs here all the same.
    connect_options
        A dict with asyncssh's names for SSH settings, or a list with one for each host. These are
        taken: ``username``, ``port``, ``client_keys``, ``known_hosts``, ``config``, ``tunnel``,
        ``proxy_command``, ``agent_path``, ``agent_forwarding``, ``gss_auth``,
        ``gss_delegate_creds``, ``connect_timeout``, ``keepalive_interval`` and
        ``keepalive_count_max``. Keys and known hosts are given as paths.
    worker_options
        A dict for all hosts. ``n_workers`` is how many workers each host gets, by default 1. They
        divide its cores and memory among them, unless you give ``nthreads`` and ``memory_limit``.
        ``resources``, ``local_directory``, ``death_timeout``, ``preload`` and ``env`` are as in
        ``LocalCluster``. ``host``, ``interface`` and ``port`` say where a machine serves its
        results to the others.
    scheduler_options
        Options for the ``Scheduler``, such as ``{"dashboard_address": ":8797"}``.
    worker_class
        For dask's sake, this may name its ``Nanny`` or ``Worker``. Neither changes anything.
    remote_python
        The Python to run, or a list with one for each host. The host's shell reads it, so
        ``"~/venv/bin/python"`` works. By default it is the path of this program's Python if the
        host has that, and else ``python3``.
    n_workers
        How many workers to start with in all, rounded up to whole hosts. By default every host is
        used. Give 0 if you are going to call ``adapt``.
    run_directory
        A folder on this machine in which results are recorded, so that a program that was killed
        can resume. By default nothing is recorded.
    name
        The cluster's name in messages and on the dashboard. By default it is random.
    silence_logs
        The lowest level of Tidemill's log messages to show while the cluster lives, such as
        ``"error"`` or ``logging.INFO``. The default is ``logging.WARNING``.
    asynchronous
        Whether methods return awaitables, for use inside ``async def``. By default they block.
    loop
        The event loop to run on. By default a blocking cluster has a thread of its own.
    **options
        Options of dask's that mean nothing here, such as ``shutdown_on_close``, are ignored.

    Raises
    ------
    RuntimeError
        If no host can run workers. The message has ssh's words and the fix for each.
    ValueError
        If a value cannot be read, or a password is given.
    TypeError
        If a keyword or an option is unknown.
    NotImplementedError
        For an option of dask's that Tidemill lacks and that would matter, such as ``lifetime``.
    FileNotFoundError
        If this machine has no ``ssh``.

    Examples
    --------
    >>> cluster = SSHCluster(["localhost", "ada", "grace"], n_workers=0)  # doctest: +SKIP
    >>> cluster.adapt()  # doctest: +SKIP
    """

    def __init__(
        self,
        hosts: Sequence[str] | None = None,
        connect_options: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None = None,
        worker_options: Mapping[str, Any] | None = None,
        scheduler_options: Mapping[str, Any] | None = None,
        worker_class: type | str | None = None,
        remote_python: Folder | Sequence[Folder | None] | None = None,
        *,
        n_workers: int | None = None,
        run_directory: Folder | None = None,
        name: str | None = None,
        silence_logs: int | str | None = logging.WARNING,
        asynchronous: bool = False,
        loop: Loop | None = None,
        **options: Any,
    ) -> None:
        for old in _MOVED.keys() & options.keys():
            raise TypeError(f"SSHCluster does not take {old}=. Use {_MOVED[old]}.")
        check_keywords("SSHCluster", options, SSHCluster.__init__, _HARMLESS)
        check_worker_class(worker_class)
        settings = load()
        self._per_host, for_nodes = parse_worker_options(worker_options, settings)
        logins = parse_logins(hosts, connect_options, remote_python)
        if shutil.which("ssh") is None:
            raise FileNotFoundError("SSHCluster needs ssh on the PATH. Install the OpenSSH client.")
        # It listens only on this machine, but the nodes serve their results on the network.
        for_scheduler = {"dashboard_address": ":8787", **(scheduler_options or {})}
        if for_scheduler.get("security") is None:
            for_scheduler["security"] = True
        ttl = settings.resolve(
            "scheduler.worker-ttl", for_scheduler.get("worker_ttl"), "worker_ttl"
        )
        self._lab = Lab(logins, self._per_host, for_nodes, ttl or 0)
        template = {"cls": SSHJob, "options": {"lab": self._lab}, **self._lab.group}
        jobs = len(logins) if n_workers is None else self._hosts_for(n_workers, "n_workers")
        super().__init__(
            workers=dict.fromkeys(range(self._check_room(jobs)), template),
            scheduler={"cls": Scheduler, "options": for_scheduler},
            worker=template,
            asynchronous=asynchronous,
            loop=loop,
            silence_logs=silence_logs,
            name=name,
            run_directory=run_directory,
        )

    def scale(
        self,
        n: int = 0,
        memory: Size | None = None,
        cores: float | None = None,
        *,
        jobs: int | None = None,
    ) -> Any:
        """Set how many workers to have, rounded up to whole hosts.

        Hosts are taken in the order of their list, and those that have failed are tried again at
        once. This returns without waiting; ``client.wait_for_workers`` waits for the workers. No
        result is lost when workers leave. On an asynchronous cluster, awaiting it is optional.

        Parameters
        ----------
        n
            How many workers to have. The default is 0.
        memory, cores
            These are refused, since the size of a host is not known before it is used.
        jobs
            How many hosts to use.

        Raises
        ------
        ValueError
            If the hosts are too few, or an amount cannot be used.
        RuntimeError
            If the cluster is closed.
        """
        wanted = max(self._hosts_for(n, "n"), whole_number(jobs or 0, "jobs"))
        self._check_not_closed()

        def resize() -> None:
            if not self._provisioning.controller_reason:
                self._check_room(wanted)
                self._lab.forgive()
            SpecCluster.scale(self, 0, memory, cores, jobs=min(wanted, len(self._lab.table.hosts)))

        call_on_loop(asyncio_loop_of(self.loop), resize)
        return Done() if self.asynchronous else None

    @functools.wraps(SpecCluster.adapt, assigned=())
    def adapt(self, *controller: Any, **options: Any) -> Adaptive:
        if options.get("budget") is not None:
            raise NotImplementedError(
                "SSHCluster cannot keep a budget, since it does not know the cores of a host "
                "before it is used. Give a maximum instead."
            )
        self._check_room(self._hosts_for(options.get("minimum") or 0, "minimum"))
        self._check_room(whole_number(options.get("minimum_jobs") or 0, "minimum_jobs"))
        most, hosts = options.get("maximum_jobs"), len(self._lab.table.hosts)
        options["maximum_jobs"] = hosts if most is None else min(most, hosts)
        return super().adapt(*controller, **options)

    def _hosts_for(self, workers: Any, name: str) -> int:
        return -(-whole_number(workers, name) // self._per_host)

    def _check_room(self, jobs: int) -> int:
        if jobs > (hosts := len(self._lab.table.hosts)):
            raise ValueError(
                f"The cluster can have at most {counted(hosts * self._per_host, 'worker')}, on "
                f"{counted(hosts, 'host')}. List more hosts, or raise n_workers in worker_options."
            )
        return jobs

    def _pool_template(self, name: str, options: dict[str, Any]) -> Any:
        raise NotImplementedError("SSHCluster has only one pool. List all your hosts in hosts.")

    def _job_logs(self) -> dict[str, str]:
        logs = self._lab.logs.items()
        return {f"Host {host}": text.decode(errors="replace") for host, text in logs}

    def _explain(self) -> str:
        return "\n".join([super()._explain(), *self._lab.table.faults]).strip()

    async def _before_jobs(self, backend: object) -> None:
        self._lab.attach(self._port)

    async def _until_settled(self) -> None:
        """Jobs that wait for a host that is down are not waited for."""
        table, seats = self._lab.table, self._provisioner.plan.seats
        waits = [
            asyncio.create_task(super()._until_settled()),
            asyncio.create_task(self._lab.until(lambda: table.falls_short_of(len(seats)))),
        ]
        try:
            done, _ = await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
            await asyncio.gather(*done)
        finally:
            for each in waits:
                each.cancel()
            await asyncio.gather(*waits, return_exceptions=True)
