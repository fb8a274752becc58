"""The merge and the rechunk across two Slurm nodes, against dask-jobqueue.

Run it as ``tools/with-slurm python -m benchmarks.data.slurm``. Each job takes a node to itself.
"""

import os
import socket
import statistics
import sys
import tempfile
import time
from typing import Any

import dask
import dask_jobqueue
import distributed
import numpy as np

import tidemill
from benchmarks.data.trial import WARM_UP_SIZE
from benchmarks.data.workloads import WORKLOADS

ROWS, RUNS = ("merge", "rechunk"), 3


def seconds_on(cluster_class: Any, client_class: Any, answers: dict[str, Any]) -> dict[str, float]:
    scheduler = {"host": os.environ["MINI_SLURM_LOGIN_ADDR"], "dashboard_address": None}
    options = {"cores": 1, "memory": "3GB", "job_extra_directives": ["--exclusive"]}
    seconds: dict[str, list[float]] = {row: [] for row in ROWS}
    with (
        tempfile.TemporaryDirectory() as logs,
        cluster_class(**options, log_directory=logs, scheduler_options=scheduler) as cluster,
        client_class(cluster) as client,
    ):
        cluster.scale(2)
        client.wait_for_workers(2)
        if len(set(client.run(socket.gethostname).values())) != 2:
            sys.exit("The workers share a node.")
        for row in ROWS:
            WORKLOADS[row].run(None, WARM_UP_SIZE)
            for _ in range(RUNS):
                while client.who_has():  # Or the next run could reuse results.
                    time.sleep(0.05)
                began = time.perf_counter()
                answer = WORKLOADS[row].run(None, 1)
                seconds[row].append(time.perf_counter() - began)
                np.testing.assert_allclose(answer, answers[row], 1e-9)
    return {row: statistics.median(each) for row, each in seconds.items()}


def main() -> int:
    with dask.config.set(scheduler="threads"):
        answers = {row: WORKLOADS[row].run(None, 1) for row in ROWS}
    ours = seconds_on(tidemill.SlurmCluster, tidemill.Client, answers)
    theirs = seconds_on(dask_jobqueue.SLURMCluster, distributed.Client, answers)
    print("| Work | Tidemill | dask-jobqueue |\n|---|---|---|")
    for row in ROWS:
        print(f"| {WORKLOADS[row].title} | {ours[row]:.2f} s | {theirs[row]:.2f} s |")
    return any(ours[row] > theirs[row] for row in ROWS)


if __name__ == "__main__":
    sys.exit(main())
