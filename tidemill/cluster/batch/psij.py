"""Clusters on other batch systems, through the PSI/J library."""

from typing import ClassVar

from tidemill.cluster.backends.interface import JobBackend
from tidemill.cluster.backends.psij import PsijBackend
from tidemill.cluster.batch.cluster import BatchCluster
from tidemill.cluster.batch.parameters import with_parameters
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


@with_parameters
class PBSCluster(_PsijCluster):
    """A cluster whose workers run in PBS jobs, submitted through the PSI/J library.

    **It has not been run on PBS**: its back end has been tested only with PSI/J's Slurm executor.
    It needs the extra ``tidemill[psij]``, and its settings are under ``jobqueue.pbs``.

    It uses no job arrays or dependencies, so a job's successor is submitted once the job has ended,
    and that end is worked out from ``walltime``. PSI/J writes the directives, so ``job_script()``
    shows only the shell part.

    Examples
    --------
    >>> cluster = PBSCluster(cores=8, memory="24GB", walltime="2h")  # doctest: +SKIP
    >>> cluster.adapt(maximum_jobs=4)  # doctest: +SKIP
    """

    config_name = _executor = "pbs"


@with_parameters
class LSFCluster(_PsijCluster):
    """A cluster whose workers run in LSF jobs, submitted through the PSI/J library.

    **It has not been run on LSF**: its back end has been tested only with PSI/J's Slurm executor.
    It needs the extra ``tidemill[psij]``, and its settings are under ``jobqueue.lsf``.

    It uses no job arrays or dependencies, so a job's successor is submitted once the job has ended,
    and that end is worked out from ``walltime``. PSI/J writes the directives, so ``job_script()``
    shows only the shell part.

    Examples
    --------
    >>> cluster = LSFCluster(cores=8, memory="24GB", walltime="2h")  # doctest: +SKIP
    >>> cluster.adapt(maximum_jobs=4)  # doctest: +SKIP
    """

    config_name = _executor = "lsf"


@with_parameters
class FluxCluster(_PsijCluster):
    """A cluster whose workers run in Flux jobs, submitted through the PSI/J library.

    **It has not been run on Flux**: its back end has been tested only with PSI/J's Slurm executor.
    It needs the extra ``tidemill[psij]``, and its settings are under ``jobqueue.flux``.

    It uses no job arrays or dependencies, so a job's successor is submitted once the job has ended,
    and that end is worked out from ``walltime``. PSI/J writes the directives, so ``job_script()``
    shows only the shell part.

    Examples
    --------
    >>> cluster = FluxCluster(cores=8, memory="24GB", walltime="2h")  # doctest: +SKIP
    >>> cluster.adapt(maximum_jobs=4)  # doctest: +SKIP
    """

    config_name = _executor = "flux"
    _launcher = "single"  # Flux itself starts one process for each task.
