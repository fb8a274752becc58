"""The help on the constructor that all batch clusters share, so that each one shows all of it."""

import inspect
from typing import TypeVar

Class = TypeVar("Class", bound=type)

_EXAMPLES = "Examples\n--------\n"
_PARAMETERS = """\
The options are dask-jobqueue's, and a few more. Those from ``cores`` to ``cancel_command`` can
also be set in a configuration file, Tidemill's or dask's, which is used if you leave one out or
give None. Durations are text such as ``"5 minutes"``, or, except for ``walltime``, a number of
seconds. The prologue, the epilogue, ``python``, ``shebang`` and ``worker_extra_args`` are shell
text; every other value is quoted.

Parameters
----------
n_workers
    How many workers to ask for at once, rounded up to whole jobs. The default is 0.
cores
    The cores on each node of a job. It is required, here or in the settings.
min_cores
    Lets ``adapt`` size each job to its work, from this many cores up to ``cores``, with memory in
    proportion. A job then also asks for less than your ``walltime`` if its work is known to be
    short. By default every job is whole.
memory
    The memory on each node of a job, which its workers share. It is required too. ``"24GB"`` is
    decimal and Slurm's units are binary, so it becomes ``--mem=23G``. With 0, Slurm gives the job
    all of each node's memory.
processes
    How many workers share each node's cores. By default there is one for each core up to 4
    cores, and about the square root of ``cores`` beyond that.
nodes
    How many nodes a job has. They are started together and given back together. The default is 1.
walltime
    Each job's time limit, as text such as ``"2h"`` or in the batch system's own form, such as
    ``"02:00:00"``. A bare number means what it does there, which on Slurm is minutes. The default
    is 30 minutes, or the partition's limit if Slurm refuses that, and none on HTCondor. Your work
    may last longer, since jobs are replaced.
queue
    The queue or partition to submit to, or a list of them. By default the batch system chooses.
account
    The account to charge. By default the batch system chooses.
job_name
    The jobs' name in the queue. The default is ``"tidemill-worker"``. In a configuration file, its
    key is ``name``.
job_cpu
    The cores to ask the batch system for, if that should differ from ``cores``.
job_mem
    The memory to ask Slurm for, in its units, such as ``"30G"``, if that should differ from
    ``memory``. If this or a memory directive is smaller, the workers' limits are lowered to fit.
resource_spec
    For PBS and Grid Engine: the text after ``-l``, in place of what ``cores`` and ``memory`` give.
ncpus, mem
    For LSF: the cores and the bytes to ask for, if those should differ from ``cores`` and
    ``memory``.
disk
    For HTCondor: the scratch space to ask for, such as ``"10GB"``.
resources
    What each worker offers to tasks that ask for it, such as ``{"licence": 1}``. This does not ask
    the batch system for anything, so add a directive for that. The default is the setting
    ``worker.resources``.
environment
    More packages for the workers, such as ``{"pip": ["scipy==1.14"]}``. They are installed once,
    in a virtual environment on top of yours, and reused for the same list. By default workers have
    just your own environment.
job_extra_directives
    More directives for the batch system, such as ``["--gpus=1"]``. One that sets memory, such as
    ``--mem-per-cpu``, replaces the generated ``--mem``. For HTCondor, give a dict.
job_directives_skip
    Generated directives that contain any of these texts are left out, as with ``["--mem"]``.
job_script_prologue
    Shell lines to run before the workers start, such as ``["module load gcc"]``.
job_script_epilogue
    Shell lines to run after the workers have ended.
python
    The shell command that starts Python on a node, which may begin with a launcher. The default is
    the Python that runs your program. It cannot be combined with ``environment``.
shebang
    The script's first line. The default is ``"#!/usr/bin/env bash"``.
worker_extra_args
    Flags of dask's workers, such as ``["--lifetime", "55m"]``. Those with an effect are
    ``--resources``, ``--lifetime``, ``--nthreads``, ``--nworkers``, ``--memory-limit``,
    ``--preload``, ``--interface``, ``--host``, ``--worker-port``, ``--local-directory`` and
    ``--death-timeout``. The job's shell fills in their values, as in ``--nthreads
    $SLURM_CPUS_PER_TASK``, except those of ``--nworkers`` and ``--lifetime``.
interface
    The network interface to use, such as ``"ib0"``. A machine that lacks it warns and does without.
    By default the scheduler listens on all interfaces, and workers try each of its addresses.
local_directory
    The folder on each node for large results. Variables in it, such as ``$TMPDIR``, are
    expanded on the node. The default is the node's temporary folder.
log_directory
    The folder for the jobs' logs. By default it is a new one in ``shared_temp_directory``, which is
    kept for 30 days.
death_timeout
    How long a new job tries to reach the scheduler before it gives up. The default is 60 s.
shared_temp_directory
    A folder that the nodes can see too, for the jobs' scripts and the file with the cluster's
    address and secret. The default is ``~/.local/state/tidemill/runs``.
scheduler_options
    Options for the ``Scheduler``, such as ``host``, ``contact_address``, ``scheduler_file`` or
    ``dashboard_address``. By default the dashboard is on port 8787 of this machine.
security
    Whether connections use mutual TLS, with a certificate that is made for this cluster. The
    default is True.
idle_timeout
    How long to keep jobs when there is no work, even under ``scale`` or a minimum. Their results
    are kept, and new work brings them back. The default is the setting
    ``scheduler.idle-timeout``; if that is unset, they stay until their walltime.
use_allocation
    For ``SlurmCluster`` only. If your program itself runs in a Slurm job, True starts the workers
    as steps of that allocation instead of submitting new jobs. Without ``cores``, they fill the
    allocation at once. The default is False.
use_stdin, lsf_units
    For LSF: whether ``bsub`` reads the script from its input, and the site's unit for memory, such
    as ``"mb"``. By default both suit the site's LSF.
poll_interval
    The least time between two listings of the queue, such as ``squeue``. The default is 10 s. For
    this option and the next five, a value in ``/etc/tidemill/`` is your site's bound, which you
    can make gentler on the batch system but not harsher.
submit_interval
    The least time between two submissions, such as ``sbatch``. The default is 0.1 s.
cancel_interval
    The least time between two cancellations, such as ``scancel``. The default is 0.5 s.
max_pending
    The most jobs to have waiting in the queue. The default is 100.
max_array_size
    The most jobs in one job array. The default is 100, and it is halved whenever the batch system
    refuses an array for its size.
command_timeout
    The time allowed for each of the batch system's commands. The default is 60 s.
submit_command_extra, cancel_command_extra
    More arguments for the commands that submit and cancel, such as ``["-name", "schedd2"]``.
submit_command, cancel_command
    Your site's own commands, to run in place of those of the batch system, such as ``sbatch`` and
    ``scancel``. As in dask-jobqueue, they get a script or one job's id, and you can also set them
    on the class, as in ``SlurmCluster.job_cls.submit_command = "site-submit"``.
run_directory
    A folder in which results are recorded, so that a program that was killed can resume. By
    default nothing is recorded.
price, speed
    The main pool's price for each core-hour and its relative speed, as in ``add_pool``.
backend
    For ``BatchCluster`` only, which requires it: an instance of your ``JobBackend``.
config_name
    The section of ``jobqueue`` to read the settings from, in place of this class's own.
name
    The cluster's name in messages and on the dashboard. By default it is random.
protocol
    ``"tcp"`` or ``"tls"``. It is accepted as in dask-jobqueue, but ``security`` decides.
silence_logs
    The lowest level of Tidemill's log messages to show while the cluster lives, such as
    ``"error"`` or ``logging.INFO``. The default is ``logging.WARNING``.
asynchronous
    Whether methods return awaitables, for use inside ``async def``. By default they block.
loop
    The event loop to run on. By default a blocking cluster has a thread of its own.
**options
    The old names ``project``, ``extra``, ``env_extra``, ``job_extra`` and ``header_skip`` work,
    with a ``FutureWarning``; on LSF and Grid Engine, ``project`` draws none. ``nanny`` is ignored,
    and so is ``worker_command`` if it names dask's own worker.

Raises
------
ValueError
    If ``cores`` or ``memory`` is missing, or a value cannot be used. A line break or another
    control character is refused in the paths of the folders of logs and of your modules, and in
    every value but the prologue and the epilogue.
TypeError
    If a keyword is unknown. An unknown key in a configuration file is only a warning.
NotImplementedError
    For an option of dask-jobqueue's that Tidemill lacks and that would matter, such as
    ``scheduler_cls``.

"""


def with_parameters(cls: Class) -> Class:
    """Put the shared help into a batch cluster's docstring, ahead of its examples."""
    about, heading, examples = inspect.cleandoc(cls.__doc__ or "").partition(_EXAMPLES)
    cls.__doc__ = f"{about.rstrip()}\n\n{_PARAMETERS}{heading}{examples}"
    return cls
