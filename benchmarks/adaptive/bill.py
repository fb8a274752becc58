"""Recorded workflows on real Slurm, with ``min_cores=1``, beside dask-jobqueue.

Run it under ``tools/with-slurm``. The tasks sleep, and each system has the cluster to itself.
The bill is taken from Slurm's own log of the jobs.
"""

import datetime
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import dask_jobqueue
import distributed

import tidemill
from tidemill.simulation.batch_system import Partition
from tidemill.simulation.rehearsal import lower_bounds, scaled
from tidemill.workflows.traces import read_trace
from tidemill.workflows.wfformat import Workflow

CORES, JOBS, LEAST_SECONDS, BAR = 4, 4, 90, 0.7


def nap(seconds: float, *_parents: object) -> float:
    time.sleep(seconds)
    return seconds


def slurms_bill() -> float:
    """The core-seconds of all jobs so far, once they have ended."""
    while subprocess.check_output(["squeue", "--noheader"]):
        time.sleep(0.5)
    log, total = Path(os.environ["MINI_SLURM_DIR"], "log", "jobcomp.log"), 0.0
    for line in log.read_text().splitlines():
        job = dict(word.partition("=")[::2] for word in line.split())
        if job["NodeList"] not in ("", "(null)"):
            start, end = (
                datetime.datetime.fromisoformat(job[f"{e}Time"]) for e in ("Start", "End")
            )
            total += int(job["ProcCnt"]) * (end - start).total_seconds()
    return total


def run(
    workflow: Workflow, cluster_class: Any, client_class: Any, **options: Any
) -> tuple[float, float]:
    scheduler = {"host": os.environ["MINI_SLURM_LOGIN_ADDR"], "dashboard_address": None}
    options |= {"cores": CORES, "memory": "4GB", "scheduler_options": scheduler}
    before = slurms_bill()
    with (
        tempfile.TemporaryDirectory() as logs,
        cluster_class(**options, log_directory=logs) as cluster,
        client_class(cluster) as client,
    ):
        began, futures = time.perf_counter(), dict[str, Any]()
        cluster.adapt(minimum=0, maximum_jobs=JOBS)
        for number, task in enumerate(workflow.tasks):
            parents, key = [futures[each] for each in task.parents], f"{task.kind}-{number}"
            futures[task.id] = client.submit(nap, task.runtime, *parents, key=key)
        if client.gather(list(futures.values())) != [task.runtime for task in workflow.tasks]:
            sys.exit("The results are wrong.")
        seconds = time.perf_counter() - began
    return seconds, slurms_bill() - before


def main(paths: list[str]) -> bool:
    print("| Trace | Work | Tidemill: time, core-seconds | dask-jobqueue | Ratios |")
    print("|---|---|---|---|---|")
    all_met = True
    for path in paths:
        workflow = read_trace(path)
        least, _ = lower_bounds(workflow, Partition(CORES, JOBS, launch=0))
        workflow = scaled(workflow, LEAST_SECONDS / least)
        ours = run(workflow, tidemill.SlurmCluster, tidemill.Client, min_cores=1)
        # With several workers in a job, dask cancels jobs that are at work, and the run fails.
        theirs = run(workflow, dask_jobqueue.SLURMCluster, distributed.Client, processes=1)
        slower, dearer = ours[0] / theirs[0], ours[1] / theirs[1]
        work = sum(task.runtime for task in workflow.tasks)
        figures = " | ".join(f"{seconds:.0f} s, {bill:,.0f}" for seconds, bill in (ours, theirs))
        name = Path(path).stem.split("-")[0]
        print(f"| {name} | {work:,.0f} | {figures} | {slower:.2f}, {dearer:.2f} |", flush=True)
        all_met &= slower <= 1 and dearer <= BAR
    return all_met


if __name__ == "__main__":
    sys.exit(not main(sys.argv[1:]))
