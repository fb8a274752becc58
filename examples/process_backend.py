"""A back end for a new batch system. This one's "jobs" are processes on this machine."""

import contextlib
import os
import signal
import subprocess
from pathlib import Path

from tidemill import BatchCluster, Client, JobBackend, JobPhase, JobRefused, JobStatus


class ProcessBackend(JobBackend):
    name = "This machine"

    def __init__(self):
        self.processes = {}
        self.logs = {}

    def submit(self, request):
        if request.nodes > 1:
            raise JobRefused("There is only one node. Remove nodes=.")
        path = Path(request.log_directory, Path(request.script).stem + ".log")
        with path.open("w") as log:
            process = subprocess.Popen(
                [request.script], stdout=log, stderr=log, start_new_session=True
            )
        job_id = str(process.pid)
        self.processes[job_id], self.logs[job_id] = process, path
        return job_id

    def poll(self, expected):
        statuses = []
        for job_id, process in self.processes.copy().items():
            if process.poll() is None:
                phase, state = JobPhase.RUNNING, "running"
            else:
                phase, state = JobPhase.ENDED, f"exit status {process.returncode}"
            statuses.append(JobStatus(job_id, phase, state, script=process.args[0]))
        return statuses

    def cancel(self, ids):
        for process in (self.processes[job_id] for job_id in ids):
            if process.poll() is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.wait()

    def log(self, job_id):
        return self.logs[job_id].read_text()


if __name__ == "__main__":
    options = {"cores": 1, "memory": "1GB", "poll_interval": "1s"}
    options["scheduler_options"] = {"host": "127.0.0.1", "dashboard_address": None}
    with BatchCluster(backend=ProcessBackend(), **options) as cluster, Client(cluster) as client:
        cluster.adapt(minimum=0, maximum=2)
        print(sum(client.gather(client.map(lambda n: n * n, range(100)))))
