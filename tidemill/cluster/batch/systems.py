"""Clusters on the batch systems other than Slurm."""

from tidemill.cluster.backends.flux import FluxCommands
from tidemill.cluster.backends.htcondor import HTCondorCommands
from tidemill.cluster.backends.interface import JobBackend
from tidemill.cluster.backends.lsf import LSFCommands
from tidemill.cluster.backends.pbs import PBSCommands
from tidemill.cluster.backends.sge import SGECommands
from tidemill.cluster.batch.commands import CommandCluster, job_commands
from tidemill.cluster.batch.parameters import with_parameters
from tidemill.cluster.options.lsf_dialect import LSFDialect, lsf_unit, sites_unit
from tidemill.cluster.options.sources import Options
from tidemill.cluster.options.values import switch


@with_parameters
class PBSCluster(CommandCluster):
    """A cluster whose workers run in jobs of OpenPBS, PBS Professional or Torque.

    It is used like ``SlurmCluster``, and its settings are under ``jobqueue.pbs``. A job asks for
    ``select=1:ncpus=...:mem=...`` unless you give ``resource_spec``, as you must on Torque. See
    "Batch systems" in the reference.

    Examples
    --------
    >>> cluster = PBSCluster(queue="regular", cores=36, memory="100GB")  # doctest: +SKIP
    >>> cluster.adapt(maximum_jobs=4)  # doctest: +SKIP
    """

    config_name = "pbs"
    job_cls = job_commands("qsub", "qdel")
    _backend_class, _dialect = PBSCommands, PBSCommands.dialect


@with_parameters
class LSFCluster(CommandCluster):
    """A cluster whose workers run in LSF jobs.

    It is used like ``SlurmCluster``, and its settings are under ``jobqueue.lsf``. It has been
    tested only against mocks of LSF's commands. See "Batch systems" in the reference.

    Examples
    --------
    >>> cluster = LSFCluster(cores=8, memory="24GB", walltime="02:00")  # doctest: +SKIP
    >>> cluster.adapt(maximum_jobs=4)  # doctest: +SKIP
    """

    config_name = "lsf"
    job_cls = job_commands("bsub", "bkill")
    _backend_class = LSFCommands
    _dialect: LSFDialect

    def _read_own_options(self, options: Options) -> None:
        super()._read_own_options(options)
        self._use_stdin = options.take("use_stdin", switch, True)
        self._dialect = LSFDialect(options.take("lsf_units", lsf_unit) or sites_unit())

    def _make_backend(self) -> JobBackend:
        return LSFCommands(self._folder, self._site_commands, self._dialect, self._use_stdin)


@with_parameters
class SGECluster(CommandCluster):
    """A cluster whose workers run in Grid Engine jobs.

    It is used like ``SlurmCluster``, and its settings are under ``jobqueue.sge``. Each site has its
    own names for cores and memory, so ask for them in ``resource_spec`` or a directive, as well as
    giving ``cores`` and ``memory``. See "Batch systems" in the reference.

    Examples
    --------
    >>> site = {"resource_spec": "h_vmem=3G", "job_extra_directives": ["-pe smp 8"]}
    >>> cluster = SGECluster(cores=8, memory="24GB", **site)  # doctest: +SKIP
    >>> cluster.adapt(maximum_jobs=4)  # doctest: +SKIP
    """

    config_name = "sge"
    job_cls = job_commands("qsub", "qdel")
    _backend_class, _dialect = SGECommands, SGECommands.dialect


@with_parameters
class HTCondorCluster(CommandCluster):
    """A cluster whose workers run in HTCondor jobs.

    It is used like ``SlurmCluster``, and its settings are under ``jobqueue.htcondor``. Here
    ``job_extra_directives`` is a dict of submit commands, and a job has no time limit unless you
    give one. See "Batch systems" in the reference.

    Examples
    --------
    >>> gpu = {"job_extra_directives": {"request_gpus": 1}}
    >>> cluster = HTCondorCluster(cores=4, memory="8GB", disk="4GB", **gpu)  # doctest: +SKIP
    >>> cluster.adapt(maximum_jobs=4)  # doctest: +SKIP
    """

    config_name = "htcondor"
    job_cls = job_commands("condor_submit", "condor_rm")
    _backend_class, _dialect = HTCondorCommands, HTCondorCommands.dialect


@with_parameters
class FluxCluster(CommandCluster):
    """A cluster whose workers run in Flux jobs.

    It is used like ``SlurmCluster``, and its settings are under ``jobqueue.flux``. Directives are
    options of ``flux batch``, and ``account`` is the bank. See "Batch systems" in the reference.

    Examples
    --------
    >>> cluster = FluxCluster(cores=8, memory="24GB", walltime="2h")  # doctest: +SKIP
    >>> cluster.adapt(maximum_jobs=4)  # doctest: +SKIP
    """

    config_name = "flux"
    job_cls = job_commands("flux batch", "flux cancel")
    _backend_class, _dialect = FluxCommands, FluxCommands.dialect
