"""A cluster on Slurm."""

from typing import Any

from tidemill.cluster.batch.backend import Backend
from tidemill.cluster.batch.cluster import BatchCluster
from tidemill.cluster.batch.slurm_commands import SlurmCommands
from tidemill.cluster.batch.slurm_steps import SlurmSteps


class SlurmCluster(BatchCluster):
    """Takes dask-jobqueue's arguments, and ``nodes``. See docs/slurm.md."""

    config_name = "slurm"

    def __init__(
        self, n_workers: int = 0, *, use_allocation: bool = False, **arguments: Any
    ) -> None:
        self._use_allocation = use_allocation
        super().__init__(n_workers, **arguments)

    def _make_backend(self) -> Backend:
        backend = SlurmSteps if self._use_allocation else SlurmCommands
        return backend(self._folder, self._limits.command_timeout)


SLURMCluster = SlurmCluster
