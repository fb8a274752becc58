"""The work as tasks, in one pilot that spans the nodes and comes and goes with them."""

import contextlib
from collections.abc import Mapping
from typing import Any

from tidemill.client.client import Client
from tidemill.client.future import Future
from tidemill.cluster.batch.slurm import SlurmCluster
from tidemill.config import set as override
from tidemill.stress.slurm import Job
from tidemill.stress.verdict import Record
from tidemill.stress.work import Folder, Work, ending

# Every Slurm has this plugin, so the gate needs no MPI library.
_LAUNCHER = "srun --mpi=pmi2"


class Pilots(Work):
    def __init__(
        self, record: Record, folder: Folder, arguments: Mapping[str, Any], launcher: str
    ) -> None:
        super().__init__(record, folder)
        self._arguments = {
            **arguments,
            "shared_temp_directory": str(folder.path),
            "use_allocation": False,
        }
        self._launcher = _LAUNCHER if launcher == "auto" else launcher
        self._stack = contextlib.ExitStack()
        self._gate: Future | None = None
        self._waiting: dict[int, Future] = {}
        self._ended: set[str] = set()

    def start(self) -> None:
        record, folder = self._record, self._folder
        with override({"worker.mpi-launcher": self._launcher}):
            cluster = self._stack.enter_context(SlurmCluster(**self._arguments))
        client = self._stack.enter_context(Client(cluster, set_as_default=False))
        # No more work will come, so an idle pilot is not held for it.
        cluster.adapt(minimum=0, maximum_jobs=1, wait_count=1)
        whole_nodes = {"ranks": record.plan.nodes, "cores": record.slots}
        self._gate = gate = client.shell(folder.gate_command(), resources=whole_nodes)

        def submit(number: int) -> None:
            line = folder.job_line(record.plan.job_duration, str(number))
            self._waiting[number] = client.shell(line, after=[gate])

        self._submit_all(submit)

    def update(self, jobs: Mapping[str, Job], was_submitted: bool) -> bool:
        record = self._record
        for name, job in jobs.items():
            if job.has_ended and name not in self._ended:
                self._ended.add(name)
                # The cluster itself cancels a pilot that it no longer needs.
                if job.listing.state not in ("COMPLETED", "CANCELLED"):
                    record.errors.append(ending(job))
        if self._gate is not None and self._gate.done():
            gate, self._gate = self._gate, None
            if not self._succeeded("The gate", gate):
                raise RuntimeError("The gate failed, so no job behind it ran.")
        if self._gate is not None or not was_submitted:
            return False
        for number in [number for number, future in self._waiting.items() if future.done()]:
            record.completed += self._succeeded(f"Task {number}", self._waiting.pop(number))
        return not self._waiting

    def close(self) -> None:
        super().close()
        self._stack.close()

    def _succeeded(self, name: str, future: Future) -> bool:
        try:
            result = future.result()
        except Exception as error:
            self._record.errors.append(f"{name} failed: {error}")
            return False
        self._record.logs[name] = result.stdout + result.stderr
        return True
