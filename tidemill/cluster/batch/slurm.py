"""A cluster on Slurm."""

import dataclasses
import os

from tidemill.cluster.backends.interface import JobBackend
from tidemill.cluster.backends.slurm_commands import SlurmCommands
from tidemill.cluster.backends.slurm_steps import SlurmSteps
from tidemill.cluster.batch.cluster import BatchCluster
from tidemill.cluster.options.request import Options, Request, switch


class SlurmCluster(BatchCluster):
    """Takes dask-jobqueue's arguments, and ``nodes``. See docs/slurm.md."""

    config_name = "slurm"
    _backend: SlurmCommands | SlurmSteps

    def _read_own_options(self, options: Options) -> None:
        self._use_allocation = options.take("use_allocation", switch, False)
        self._has_arrays = not self._use_allocation

    def _read_request(self, options: Options) -> Request:
        request = super()._read_request(options)
        if self._use_allocation and request.python.startswith("srun"):
            raise ValueError("use_allocation=True runs srun itself. Take it out of python=.")
        is_set_elsewhere = self._use_allocation or "SBATCH_TIMELIMIT" in os.environ
        return dataclasses.replace(request, is_limit_unknown=is_set_elsewhere)

    def _make_backend(self) -> JobBackend:
        backend = SlurmSteps if self._use_allocation else SlurmCommands
        return backend(self._folder, self._limits.command_timeout)

    def _render(self, request: Request, command: str) -> str:
        return self._backend.script(request, command)


SLURMCluster = SlurmCluster
