"""The work as one Slurm job for each piece, with ``afterok``."""

import shlex
from collections.abc import Mapping, Set
from pathlib import Path

from tidemill.cluster.backends.janitor import Janitor
from tidemill.cluster.backends.slurm_commands import srun_prefix
from tidemill.cluster.options.request import Request
from tidemill.cluster.options.scripts import shell_script
from tidemill.stress.slurm import Job, Slurm
from tidemill.stress.verdict import Record
from tidemill.stress.work import Folder, Work, ending


class Direct(Work):
    def __init__(
        self,
        record: Record,
        folder: Folder,
        slurm: Slurm,
        nodes: Set[str],
        gate: Request,
        piece: Request,
    ) -> None:
        super().__init__(record, folder)
        self._slurm = slurm
        self._nodes = nodes
        self._gate_request, self._piece_request = gate, piece
        self._gate = ""  # Its id, until it has succeeded.
        self._waiting: dict[str, int] = {}
        self._janitor: Janitor | None = None

    def start(self) -> None:
        self._janitor = Janitor(self._folder.path, self._slurm.commands)
        request = self._gate_request
        launcher = srun_prefix(request.nodes, f"--cpus-per-task={request.job_cpu}")
        command = f"{launcher} {shlex.join(self._folder.gate_command())}"
        self._gate = self._slurm.submit(self._script("gate.sh", request, command))

    def update(self, jobs: Mapping[str, Job], was_submitted: bool) -> bool:
        if self._gate:
            self._follow_gate(jobs.get(self._gate), was_submitted)
        if self._gate or not was_submitted:
            return False
        for name in list(self._waiting):
            job = jobs.get(name)
            if job is None:  # Slurm has forgotten it, so its file is the only witness.
                self._record.completed += self._folder.has_file(self._waiting.pop(name))
            elif job.has_ended:
                del self._waiting[name]
                if job.listing.state == "COMPLETED":
                    self._record.completed += 1
                else:
                    self._record.errors.append(ending(job))
            elif job.listing.reason == "DependencyNeverSatisfied":
                raise RuntimeError("The gate failed, so no job behind it ran.")
        return not self._waiting

    def close(self) -> None:
        super().close()
        self._slurm.cancel_all()  # If this raises, the janitor tries again when we exit.
        if self._janitor is not None:
            self._janitor.dismiss()

    def _follow_gate(self, gate: Job | None, was_submitted: bool) -> None:
        if gate is not None and not gate.has_ended:
            if gate.nodes and not self._submitters:
                self._submit_behind(gate)
        elif was_submitted and (gate is None or gate.listing.state == "COMPLETED"):
            self._gate = ""
        else:  # Jobs behind a failed one would pend for ever.
            self._record.errors.append(ending(gate) if gate else f"Job {self._gate} has vanished.")
            raise RuntimeError("The gate failed, so no job behind it ran.")

    def _submit_behind(self, gate: Job) -> None:
        """The gate stays until this is done, since afterok lets a job pass a forgotten id."""
        # Otherwise the jobs would spread over a partition that is larger than the test.
        others = ",".join(sorted(self._nodes - gate.nodes))
        line = self._folder.job_line(self._record.plan.job_duration, '"$1"')
        command = f'bash -c {shlex.quote(line)} job "$1"'
        extra = [f"#SBATCH --exclude={others}"] if others else []
        script = self._script("job.sh", self._piece_request, command, *extra)
        options = [f"--dependency=afterok:{gate.listing.id}"]

        def submit(number: int) -> None:
            self._waiting[self._slurm.submit(script, options, str(number))] = number

        self._submit_all(submit)

    def _script(self, name: str, request: Request, command: str, *extra: str) -> Path:
        path, header = self._folder.path / name, [*self._slurm.commands.header(request), *extra]
        path.write_text(shell_script(request, header, command), errors="surrogateescape")
        return path
