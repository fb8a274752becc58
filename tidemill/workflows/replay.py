"""Running a recorded workflow's graph on an adaptive cluster, with sleeps for its commands."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from itertools import pairwise

from tidemill.client.client import Client
from tidemill.client.future import Future
from tidemill.client.futures.completion import as_completed
from tidemill.cluster.local import LocalCluster
from tidemill.cluster.spec import SpecCluster
from tidemill.scheduler.live_port import LivePort
from tidemill.scheduler.port import Membership, SchedulerEvent
from tidemill.workflows.stand_in import Run, stand_in
from tidemill.workflows.wfformat import Workflow

_POLL_SECONDS = 0.02
_SHRINK_SECONDS = 60.0


@dataclass
class Replay:
    """A replay so far. Times are seconds since it began."""

    workflow: Workflow
    runs: dict[str, Run] = field(default_factory=dict)
    executions: int = 0  # Results that workers delivered, counting any repeat.
    workers: list[tuple[float, int]] = field(default_factory=lambda: [(0.0, 0)])
    elapsed: float = 0.0

    @property
    def makespan(self) -> float:
        return max((run.end for run in self.runs.values()), default=0.0)

    @property
    def peak_workers(self) -> int:
        return max(count for _, count in self.workers)

    @property
    def worker_seconds(self) -> float:
        steps = pairwise([*self.workers, (self.elapsed, 0)])
        return sum(count * (until - since) for (since, count), (until, _) in steps)

    @property
    def busy_seconds(self) -> float:
        return sum(run.end - run.start for run in self.runs.values())


async def replay(
    workflow: Workflow,
    time_scale: float,
    maximum: int | None,
    show: Callable[[Replay], None],
    cluster: SpecCluster | None = None,
) -> Replay:
    """Run from zero workers until the cluster is back at zero, calling ``show`` as it goes."""
    record = Replay(workflow)
    async with (
        cluster or LocalCluster(n_workers=0, dashboard_address=None, asynchronous=True) as cluster,
        Client(cluster, asynchronous=True, set_as_default=False) as client,
    ):
        began = time.monotonic()

        def note_workers(event: SchedulerEvent) -> None:
            if isinstance(event, Membership):
                record.workers.append((time.monotonic() - began, len(cluster.scheduler.workers)))

        port = LivePort(cluster.scheduler)
        port.subscribe(note_workers)
        cluster.adapt(minimum=0, maximum=maximum)
        running = asyncio.create_task(_run(cluster, client, record, time_scale, began))
        try:
            while not running.done():
                await asyncio.wait([running], timeout=_POLL_SECONDS)
                record.elapsed = time.monotonic() - began
                show(record)
        finally:
            running.cancel()
        running.result()
        record.executions = port.view.finished
    return record


async def _run(
    cluster: SpecCluster, client: Client, record: Replay, time_scale: float, began: float
) -> None:
    futures: dict[str, Future] = {}
    for task in record.workflow.tasks:
        parents = [futures[parent] for parent in task.parents]
        seconds, key = task.runtime * time_scale, (task.kind, task.id)
        futures[task.id] = client.submit(stand_in, seconds, began, *parents, key=key)
    async for future, run in as_completed(futures.values(), with_results=True):
        if isinstance(run, Exception):
            raise run
        record.runs[future.key[1]] = run
    deadline = time.monotonic() + _SHRINK_SECONDS
    while cluster.workers and time.monotonic() < deadline:
        await asyncio.sleep(_POLL_SECONDS)
