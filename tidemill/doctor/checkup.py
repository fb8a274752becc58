"""Following one job from its submission to its end, and trying its worker out."""

import os
import time
import warnings
from collections.abc import Callable, Generator, Iterator, Mapping
from typing import Any

import psutil

from tidemill.adaptive.pools import MAIN
from tidemill.client.client import Client
from tidemill.cluster.batch.commands import CommandCluster
from tidemill.cluster.core.holdups import in_plain_words
from tidemill.cluster.core.job_table import Job
from tidemill.cluster.options.request import Request
from tidemill.cluster.options.sources import Options
from tidemill.config.settings import load
from tidemill.config.units import format_duration, format_size
from tidemill.doctor import findings, probe
from tidemill.doctor.findings import Finding, Verdict
from tidemill.doctor.site import SYSTEMS, find_system, full_job, small_job, sources_of
from tidemill.model.wording import counted

_PAUSE_SECONDS = 0.05
_TASK_SECONDS = 120
_LARGE_RESULT = 10**6
_POLL_SECONDS = 3


def examine(
    system: str | None, section: str | None, given: Mapping[str, Any], is_full: bool, timeout: float
) -> Generator[Finding, None, None]:
    """Raises ValueError if there is no batch system or the settings cannot be used."""
    settings = load()
    system = system or find_system(settings)
    options = Options(settings, section or system, {})
    job = full_job(options, given) if is_full else small_job(options, system, given)
    if options.peek("poll_interval", str) is None:
        job["poll_interval"] = _POLL_SECONDS
    for_scheduler = {**options.peek("scheduler_options", dict, {}), "dashboard_address": None}
    for_scheduler.pop("dashboard-address", None)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        cluster = SYSTEMS[system].cls(
            config_name=section, scheduler_options=for_scheduler, silence_logs="critical", **job
        )
    with cluster:
        checkup = _Checkup(cluster, timeout)
        yield checkup.settings(sources_of(settings, section or system), options)
        for text in dict.fromkeys(str(each.message) for each in caught):
            yield Finding("Settings", Verdict.NOTE, text)
        if (yield from checkup.follow_job()):
            with Client(cluster, set_as_default=False) as client:
                yield from checkup.try_worker(client, SYSTEMS[system].gpu_directive)


class _Checkup:
    def __init__(self, cluster: CommandCluster, timeout: float) -> None:
        assert cluster.new_spec is not None
        self._cluster, self._timeout = cluster, timeout
        self._request: Request = cluster.new_spec["options"]["request"]
        self._table = cluster._provisioner.table
        self._record = self._table.pools[MAIN]
        self._system = self._table.traits.name

    def settings(self, sources: list[str], options: Options) -> Finding:
        request, section = self._request, f"jobqueue.{self._cluster.config_name}"
        origin = f"from {' and '.join(sources)}" if sources else f"since {section} has no settings"
        text = (
            f"One {self._system} job of {counted(request.cores, 'core')} and "
            f"{format_size(request.memory)}, with {'the rest' if sources else 'defaults'} {origin}."
        )
        if (cores := options.peek("cores", int, 0)) > request.cores:
            text += f" Your own jobs have {cores} cores; --full-size tries one of those."
        return Finding("Settings", Verdict.GOOD, f"{text}\n{self._cluster.job_header}")

    def follow_job(self) -> Generator[Finding, None, bool]:
        """Returns whether its workers came."""
        record, began = self._record, time.monotonic()
        self._cluster.scale(jobs=1)
        yield from self._wait("Accepted", lambda: self._job or record.stopped, self._last_fault)
        if (job := self._job) is None:
            words = record.stopped.removeprefix("The last job was refused: ") or record.last_fault
            yield findings.refused(words or f"{self._system} did not answer.")
            return False
        yield Finding("Accepted", Verdict.GOOD, f"{self._system} took it as job {job.id}.")

        def why() -> str:
            return job.reason and f"It is in the queue: {in_plain_words(job.reason)}."

        yield from self._wait("Started", lambda: not job.is_waiting, why)
        waited = format_duration(time.monotonic() - began)
        if job.is_waiting:
            fix = "Try a queue for short jobs with --queue NAME, or wait longer with --timeout."
            yield Finding("Started", Verdict.FAILED, f"It did not start in {waited}. {why()}", fix)
            return False
        if not self._table.ended:
            yield Finding("Started", Verdict.GOOD, f"It started within {waited}.")
        workers = self._request.processes * self._request.nodes
        yield from self._wait("Connected", lambda: len(job.workers) >= workers or self._table.ended)
        if len(job.workers) >= workers:
            return True
        self._cluster.scale(0)  # Or it would be replaced.
        yield from self._wait("Connected", lambda: record.last_fault or not self._table.ended)
        log = self._cluster._backend.log(job.id or "") or ""
        report = record.last_fault or f"It is still running, but has not connected.\n{log[-2000:]}"
        yield findings.never_connected(report.strip(), list(psutil.net_if_addrs()))
        return False

    def try_worker(self, client: Client, gpu_directive: str) -> Iterator[Finding]:
        request, folder = self._request, os.getcwd()
        try:
            address, node = next(iter(client.run(probe.node, folder).items()))
            assert len(client.submit(os.urandom, _LARGE_RESULT).result(_TASK_SECONDS))
        except Exception as error:
            fix = "Run the same release of Tidemill, on the same version of Python, on both."
            yield Finding("Connected", Verdict.FAILED, f"A first task failed: {error!r}", fix)
            return
        text = f"{node.host} reached this machine at {node.scheduler}, and ran a task."
        yield Finding("Connected", Verdict.GOOD, f"{text} Its worker is {address}.")
        yield from findings.of_software(node.software, probe.software())
        yield from findings.of_folders(node, folder, request.local_directory)
        offered = client.scheduler_info()["workers"][address]["resources"].get("gpus", 0)
        node = node._replace(devices=node.devices or _devices_of_a_task(client, offered))
        yield findings.of_devices(node, 0 < request.expected.gpus < float("inf"), gpu_directive)
        yield _try_mpi(client, node, min(2, request.threads * request.processes) * request.nodes)

    @property
    def _job(self) -> Job | None:
        jobs = [*self._table.ended, *list(self._table.jobs.values())]
        return next((job for job in jobs if job.id or job.is_up), None)

    def _last_fault(self) -> str:
        return self._record.last_fault

    def _wait(
        self, step: str, is_done: Callable[[], object], news: Callable[[], str] = str
    ) -> Iterator[Finding]:
        told, deadline = "", time.monotonic() + self._timeout
        while not is_done() and time.monotonic() < deadline:
            if (text := news()) and text != told:
                yield Finding(step, Verdict.WAITING, told := text)
            time.sleep(_PAUSE_SECONDS)


def _devices_of_a_task(client: Client, offered: float) -> tuple[str, ...]:
    """A worker that hands devices out has hidden them from itself."""
    if not offered:
        return ()
    task = client.submit(probe.node, "", resources={"gpus": offered})
    return task.result(_TASK_SECONDS).devices


def _try_mpi(client: Client, node: probe.Node, ranks: int) -> Finding:
    load_it = "For MPI tasks, load your site's MPI in job-script-prologue."
    if not (node.mpiexec or node.has_mpi4py):
        return Finding("MPI", Verdict.NOTE, "The node has no mpiexec on its PATH.", load_it)
    needs, started = {"ranks": ranks}, counted(ranks, "rank")
    try:
        if not node.has_mpi4py:
            client.shell("true", resources=needs).result(_TASK_SECONDS)
            text = f"{node.mpiexec} started {started}, but there is no mpi4py to join them."
            return Finding("MPI", Verdict.NOTE, text, "For MPI functions, install mpi4py.")
        worlds: Any = client.submit(probe.mpi_world, resources=needs).result(_TASK_SECONDS)
    except Exception as error:
        fix = f"{load_it} It must be the one that mpi4py uses, or else set worker.mpi-launcher."
        verdict = Verdict.FAILED if node.mpiexec else Verdict.NOTE
        words = str(error).strip()[-1000:] or f"They did not end within {_TASK_SECONDS} s."
        return Finding("MPI", verdict, f"{started} could not be run. {words}", fix)
    size, library = worlds[0]
    return Finding("MPI", Verdict.GOOD, f"{library} ran one world of {counted(size, 'rank')}.")
