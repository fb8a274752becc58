"""Clusters on other batch systems, through the PSI/J library."""

from typing import ClassVar

from tidemill.cluster.backends.interface import JobBackend
from tidemill.cluster.backends.psij import PsijBackend
from tidemill.cluster.batch.cluster import BatchCluster
from tidemill.cluster.options.request import Request
from tidemill.cluster.options.scripts import on_one_line


class _PsijCluster(BatchCluster):
    _launcher: ClassVar[str] = "mpirun"  # Starts one supervisor on each node of a job.
    _executor: ClassVar[str]

    def _make_backend(self) -> JobBackend:
        return PsijBackend(self._executor, self._launcher, self._folder, self._limits.poll_interval)

    def _render(self, request: Request, command: str) -> str:
        on_one_line(request.log_directory)  # PSI/J writes it into a script of its own.
        return super()._render(request, command)


class PBSCluster(_PsijCluster):
    config_name = _executor = "pbs"


class LSFCluster(_PsijCluster):
    config_name = _executor = "lsf"


class FluxCluster(_PsijCluster):
    config_name = _executor = "flux"
    _launcher = "single"  # Flux itself starts one process for each task.
