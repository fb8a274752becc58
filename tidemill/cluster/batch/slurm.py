"""A cluster on Slurm."""

import dataclasses
import os

from tidemill.cluster.backends.interface import JobBackend
from tidemill.cluster.backends.slurm_commands import SlurmCommands
from tidemill.cluster.backends.slurm_steps import SlurmSteps
from tidemill.cluster.batch.commands import CommandCluster, job_commands
from tidemill.cluster.batch.parameters import with_parameters
from tidemill.cluster.options.request import Options, Request, switch


@with_parameters
class SlurmCluster(CommandCluster):
    """A cluster whose workers run in Slurm jobs.

    Start it on a login node and describe one job. Then call ``adapt`` to have jobs submitted when
    there is work and given back when there is none, or ``scale`` for a fixed number. Closing the
    cluster cancels its jobs. ``SLURMCluster`` is the same class, and its settings are under
    ``jobqueue.slurm``. See "Batch clusters" in the reference.

    Examples
    --------
    >>> cluster = SlurmCluster(queue="debug", cores=4, memory="8GB")  # doctest: +SKIP
    >>> print(cluster.job_script())  # doctest: +SKIP
    >>> cluster.adapt(maximum_jobs=4)  # doctest: +SKIP
    >>> Client(cluster).submit(sum, [1, 2, 3]).result()  # doctest: +SKIP
    6
    >>> cluster.close()  # doctest: +SKIP
    """

    config_name = "slurm"
    job_cls = job_commands("sbatch", "scancel")

    def _read_own_options(self, options: Options) -> None:
        super()._read_own_options(options)
        self._use_allocation = options.take("use_allocation", switch, False)

    def _read_request(self, options: Options) -> Request:
        request = super()._read_request(options)
        if self._use_allocation and request.python.startswith("srun"):
            raise ValueError("use_allocation=True runs srun itself. Take it out of python=.")
        is_set_elsewhere = self._use_allocation or "SBATCH_TIMELIMIT" in os.environ
        return dataclasses.replace(request, is_limit_unknown=is_set_elsewhere)

    def _make_backend(self) -> JobBackend:
        backend = SlurmSteps if self._use_allocation else SlurmCommands
        return backend(self._folder, self._site_commands)


SLURMCluster = SlurmCluster
