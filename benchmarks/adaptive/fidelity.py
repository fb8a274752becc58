"""The simulator against real replays of the same traces, locally and on Slurm.

Run it under ``tools/with-slurm``. Each trace's times are scaled so that it lasts about the same.
"""

import asyncio
import os
import sys
from pathlib import Path

from tidemill import SlurmCluster
from tidemill.simulation.batch_system import Partition
from tidemill.simulation.rehearsal import lower_bounds, rehearse, scaled
from tidemill.simulation.rules import Default
from tidemill.workflows.replay import Replay, replay
from tidemill.workflows.traces import read_trace
from tidemill.workflows.wfformat import Workflow

BAR = 0.15
# Each with the least makespan to which traces are scaled. mini-slurm schedules once a second.
SETTINGS = {
    "Local, 16 workers": (Partition(1, 16, launch=0.05, is_local=True), 10),
    "Slurm, 4 jobs of 4 cores": (Partition(4, 4, queue_wait=0.5), 25),
}


async def for_real(workflow: Workflow, partition: Partition) -> Replay:
    cluster = None
    if not partition.is_local:
        scheduler = {"host": os.environ["MINI_SLURM_LOGIN_ADDR"], "dashboard_address": None}
        cluster = SlurmCluster(
            cores=4, memory="2GB", scheduler_options=scheduler, asynchronous=True
        )
    return await replay(workflow, 1, partition.cores * partition.most_jobs, lambda _: None, cluster)


def main(paths: list[str]) -> bool:
    print("| Trace | Cluster | Makespan: real, simulated | Worker-seconds |\n|---|---|---|---|")
    errors = []
    for path in paths:
        for title, (partition, seconds) in SETTINGS.items():
            workflow = read_trace(path)
            workflow = scaled(workflow, seconds / lower_bounds(workflow, partition)[0])
            real = asyncio.run(for_real(workflow, partition))
            model = rehearse(workflow, partition, Default())
            pairs = [(real.makespan, model.makespan), (real.worker_seconds, model.worker_seconds)]
            errors += [abs(ours / truth - 1) for truth, ours in pairs]
            cells = [f"{truth:.1f}, {ours:.1f} ({ours / truth - 1:+.0%})" for truth, ours in pairs]
            print("|", " | ".join([Path(path).stem.split("-")[0], title, *cells]), "|", flush=True)
    return max(errors) <= BAR


if __name__ == "__main__":
    sys.exit(not main(sys.argv[1:]))
