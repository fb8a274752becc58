"""140 tasks of 5 s on at most four Slurm jobs of two minutes, with no tuning.

Run it as ``tools/with-slurm python -m benchmarks.adaptive.walltime``. The tasks sleep, so the
two systems run side by side, each with its own jobs.
"""

import asyncio
import os
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

TASKS, SECONDS, JOBS = 140, 5, 4
IDEAL = TASKS * SECONDS / JOBS
BAR = 1.1
GIVE_UP_AFTER = 1.75 * IDEAL


def task(number: int, log: Path) -> int:
    with open(log, "a") as file:
        file.write(f"{number}\n")
    time.sleep(SECONDS)
    return number


async def run(cluster_class: Any, client_class: Any, log: Path) -> tuple[float | None, int]:
    """Seconds until all results were in, if they were, and how many times a task was started."""
    scheduler = {"host": os.environ["MINI_SLURM_LOGIN_ADDR"], "dashboard_address": None}
    options = {"queue": "short", "walltime": "00:02:00", "cores": 1, "memory": "1GB"}
    async with (
        cluster_class(
            **options, log_directory=log.parent, scheduler_options=scheduler, asynchronous=True
        ) as cluster,
        client_class(cluster, asynchronous=True) as client,
    ):
        began = time.perf_counter()
        cluster.adapt(maximum_jobs=JOBS)
        futures = client.map(task, range(TASKS), log=log)
        try:
            if await asyncio.wait_for(client.gather(futures), GIVE_UP_AFTER) != list(range(TASKS)):
                sys.exit("The results are wrong.")
            seconds = time.perf_counter() - began
        except TimeoutError:
            seconds = None
        return seconds, len(log.read_text().split())


async def main() -> bool:
    import dask_jobqueue
    import distributed

    import tidemill

    with tempfile.TemporaryDirectory() as folder:
        ours, theirs = await asyncio.gather(
            run(tidemill.SlurmCluster, tidemill.Client, Path(folder, "tidemill.log")),
            run(dask_jobqueue.SLURMCluster, distributed.Client, Path(folder, "dask.log")),
        )
    print(f"| System | Time | Against the ideal {IDEAL:g} s | Task starts, of {TASKS} |")
    print("|---|---|---|---|")
    for name, (seconds, starts) in (("Tidemill", ours), ("dask-jobqueue", theirs)):
        took = f"{seconds:.0f} s" if seconds else f"unfinished at {GIVE_UP_AFTER:.0f} s"
        print(f"| {name} | {took} | {f'{seconds / IDEAL:.2f}x' if seconds else ''} | {starts} |")
    return ours[0] is not None and ours[0] <= BAR * IDEAL and ours[1] == TASKS


if __name__ == "__main__":
    sys.exit(not asyncio.run(main()))
