"""Following one job from its submission to its end, and trying its worker out."""

import math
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
from tidemill.doctor.site import SYSTEMS, no_system, shrunk, sources_of, systems_here, usual_job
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
    present = [system] if system else systems_here(settings)
    if not present:
        raise no_system()
    system, *others = present
    options = Options(settings, section or system, {})
    job = {**usual_job(options, system), **given}
    for_scheduler = {**options.peek("scheduler_options", dict, {}), "dashboard_address": None}
    for_scheduler.pop("dashboard-address", None)
    job |= {"config_name": section, "scheduler_options": for_scheduler, "silence_logs": "critical"}
    if options.peek("poll_interval", str) is None:
        job["poll_interval"] = _POLL_SECONDS
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        with SYSTEMS[system].cls(**job) as idle:
            usual = _request_of(idle)
        warnings.simplefilter("ignore")  # Of what is changed here, the user need not hear.
        small = {} if is_full or usual.flags.nworkers else shrunk(usual, given)
        cluster = SYSTEMS[system].cls(**{**job, **small, **given})
    with cluster:
        checkup = _Checkup(cluster, timeout)
        yield checkup.settings(sources_of(settings, section or system), usual)
        notes = [str(each.message) for each in caught]
        notes += (
            f"This machine has {n}'s commands too. For those, run 'tidemill doctor {n}'."
            for n in others
        )
        yield from (Finding("Settings", Verdict.NOTE, text) for text in dict.fromkeys(notes))
        if too_little := findings.of_memory(usual.shape.memory_limit):
            yield from too_little
        elif (yield from checkup.follow_job()):
            with Client(cluster, set_as_default=False) as client:
                yield from checkup.try_worker(client, SYSTEMS[system].gpu_directive)


def _request_of(cluster: CommandCluster) -> Request:
    assert cluster.new_spec is not None
    request: Request = cluster.new_spec["options"]["request"]
    return request


def _size_of(request: Request) -> str:
    """As the header has it, whichever option put it there."""
    cores, memory, seconds = (
        request.expected.cores,
        request.expected.memory,
        request.expected.seconds,
    )
    size = format_size(int(memory) if memory < math.inf else request.asked_memory)
    limit = f" for {format_duration(seconds)}" if seconds < math.inf else ""
    nodes = f" on each of {request.nodes} nodes" if request.nodes > 1 else ""
    return f"{counted(cores or request.job_cpu, 'core')} and {size}{nodes}{limit}"


class _Checkup:
    def __init__(self, cluster: CommandCluster, timeout: float) -> None:
        self._cluster, self._timeout = cluster, timeout
        self._request = _request_of(cluster)
        self._table = cluster._provisioner.table
        self._record = self._table.pools[MAIN]
        self._system = self._table.traits.name

    def settings(self, sources: list[str], usual: Request) -> Finding:
        size, section = _size_of(self._request), f"jobqueue.{self._cluster.config_name}"
        text = f"One {self._system} job of {size}. "
        if not sources:
            text += f"There are no settings under {section}."
        else:
            text += f"The settings are from {' and '.join(sources)}."
            if _size_of(usual) != size:
                text += f" Your own jobs have {_size_of(usual)}; --full-size tries one of those."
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
            yield findings.never_started(waited, why())
            return False
        if not self._table.ended:
            yield Finding("Started", Verdict.GOOD, f"It started within {waited}.")
        workers = self._request.processes * self._request.nodes
        yield from self._wait("Connected", lambda: len(job.workers) >= workers or self._table.ended)
        if len(job.workers) >= workers:
            return True
        report = f"It is still running, but has not connected.\n{self._log[-2000:]}"
        has_ended = bool(self._table.ended)
        self._cluster.scale(0)  # Or it would be replaced.
        if has_ended:
            yield from self._wait("Connected", lambda: not record.explaining)
            report = record.last_fault or f"It ended as {job.state}.\n{self._log[-2000:]}"
        yield findings.never_connected(report.strip(), list(psutil.net_if_addrs()))
        return False

    def try_worker(self, client: Client, gpu_directive: str) -> Iterator[Finding]:
        request, folder = self._request, os.getcwd()
        try:
            address, node = next(iter(client.run(probe.node, folder).items()))
            client.submit(os.urandom, _LARGE_RESULT).result(_TASK_SECONDS)
        except Exception as error:
            fix = "Run the same release of Tidemill, on the same version of Python, on both."
            yield Finding("Connected", Verdict.FAILED, f"A first task failed: {error!r}", fix)
            return
        text = f"{node.host} reached this machine at {node.scheduler}, and ran a task."
        yield Finding("Connected", Verdict.GOOD, f"{text} Its worker is {address}.")
        yield from findings.of_software(node.software, probe.software())
        yield from findings.of_folders(node, folder, request.local_directory)
        expects_gpus, declared = (
            0 < request.expected.gpus < math.inf,
            request.resources.get("gpus", 0),
        )
        yield findings.of_devices(node, expects_gpus, declared, gpu_directive)
        yield from findings.of_log(self._log)
        yield _try_mpi(client, node, min(2, request.threads * request.processes) * request.nodes)

    @property
    def _job(self) -> Job | None:
        jobs = [*self._table.ended, *list(self._table.jobs.values())]
        return next((job for job in jobs if job.id or job.is_up), None)

    @property
    def _awaits_first_answer(self) -> bool:
        """That has a time limit of its own."""
        record = self._record
        return not (record.has_been_accepted or record.faults or record.stopped)

    @property
    def _log(self) -> str:
        job = self._job
        return (self._cluster._backend.log(job.id) if job and job.id else None) or ""

    def _last_fault(self) -> str:
        return self._record.last_fault

    def _wait(
        self, step: str, is_done: Callable[[], object], news: Callable[[], str] = str
    ) -> Iterator[Finding]:
        told, deadline = "", time.monotonic() + self._timeout
        while not is_done() and (time.monotonic() < deadline or self._awaits_first_answer):
            if (text := news()) and text != told:
                yield Finding(step, Verdict.WAITING, told := text)
            time.sleep(_PAUSE_SECONDS)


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
