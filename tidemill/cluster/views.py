"""How a notebook shows a cluster."""

from collections.abc import Sequence

from tidemill.config.units import format_size
from tidemill.scheduler.live_port import LivePort
from tidemill.scheduler.server import Scheduler


def cluster_facts(port: LivePort) -> dict[str, str]:
    view = port.view
    return {
        **capacity([(each.nthreads, each.memory_limit) for each in view.workers.values()]),
        "Tasks": f"{view.finished:,} finished, {view.stages.unfinished:,} to go",
        "Scheduler": port.address,
    }


def capacity(workers: Sequence[tuple[int, int]]) -> dict[str, str]:
    """From each worker's threads and memory limit. Limits may overlap, so they are not added."""
    facts = {"Workers": f"{len(workers):,}", "Threads": f"{sum(each[0] for each in workers):,}"}
    if limits := [limit for _, limit in workers if limit]:
        ends = dict.fromkeys(map(format_size, (min(limits), max(limits))))
        facts["Memory limit"] = f"{' to '.join(ends)} each"
    return facts


def capacity_of(scheduler: Scheduler) -> dict[str, str]:
    workers = list(scheduler.workers.values())
    return capacity([(worker.nthreads, worker.memory_limit) for worker in workers])


def in_binary_units(nbytes: float) -> str:
    """As dask's ``repr`` of a client or a cluster has it."""
    for power, prefix in reversed(list(enumerate(("ki", "Mi", "Gi", "Ti", "Pi"), 1))):
        if nbytes >= 0.9 * 1024**power:
            return f"{nbytes / 1024**power:.2f} {prefix}B"
    return f"{nbytes} B"
