"""The directory and environment that a task is given."""

import contextlib
import errno
import functools
import itertools
import os
import shutil
import socket
from collections.abc import Iterator

from tidemill.protocol.messages import Grant
from tidemill.runtime.devices import showing
from tidemill.runtime.scratch import restore_folder
from tidemill.worker.shared.environment import HASH_SEED, with_hash_seed
from tidemill.worker.task.context import WorkerContext

THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")
_JOB_IDS = ("SLURM_JOB_ID", "PBS_JOBID", "LSB_JOBID", "FLUX_ENCLOSING_ID", "FLUX_JOB_ID", "JOB_ID")
_numbers = itertools.count()


def new_directory(worker: WorkerContext, grant: Grant | None) -> str:
    """On this node, unless the task has ranks on others, which must see it too."""
    spans_nodes = grant is not None and len(grant.shares) > 1
    if spans_nodes and worker._job_folder:
        path = os.path.join(worker._job_folder, f"task-{os.urandom(8).hex()}")
    else:
        path = f"{worker.local_directory}/task-{os.getpid()}-{next(_numbers)}"
    try:
        with writing_in(os.path.dirname(path)):
            restore_folder(os.path.dirname(path))
            os.mkdir(path)
    except FileExistsError:  # Kept after a failure, by an earlier process with this id.
        return new_directory(worker, grant)
    return path


def lasting_directory(worker: WorkerContext, name: str) -> str:
    """The same for every attempt, on whichever node of the cluster."""
    path = os.path.join(worker._job_folder or worker.local_directory, f"task-{name}")
    with writing_in(os.path.dirname(path)):
        restore_folder(os.path.dirname(path))
        os.makedirs(path, exist_ok=True)
    return path


@functools.cache
def job_id() -> str | None:
    """As the batch system lists it."""
    if "SLURM_ARRAY_JOB_ID" in os.environ:
        return f"{os.environ['SLURM_ARRAY_JOB_ID']}_{os.environ.get('SLURM_ARRAY_TASK_ID')}"
    return next(filter(None, map(os.environ.get, _JOB_IDS)), None)


def is_out_of_space(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


@contextlib.contextmanager
def writing_in(folder: str) -> Iterator[None]:
    """A failed write does not say which disk is full."""
    try:
        yield
    except OSError as error:
        if not is_out_of_space(error):
            raise
        raise OSError(
            error.errno,
            f"{error.strerror} in {folder} on {socket.gethostname()}. Make room there, or use "
            "another folder: local_directory sets the workers' own.",
        ) from None


def bash() -> str:
    """The worker's own, whatever PATH a task is given."""
    return _find_bash(os.environ.get("PATH", ""))


@functools.lru_cache(maxsize=1)
def _find_bash(path: str) -> str:
    found = shutil.which("bash", path=f"{path}:{os.defpath}".lstrip(":"))
    return os.path.abspath(found) if found else "bash"


def environment_of(grant: Grant | None) -> dict[str, str]:
    """For the task's own process. Each rank of an MPI task then gets its own part."""
    variables = dict.fromkeys(THREAD_VARIABLES, str(grant.cores if grant else 1))
    if grant is not None:
        if grant.ranks:  # A worker that is a thread of the user's process has no seed to pass on.
            variables[HASH_SEED] = with_hash_seed(os.environ)[HASH_SEED]
        share = grant.shares[0]
        variables["TIDEMILL_TASK_CORES"] = ",".join(map(str, share.cores))
        if devices := list(itertools.chain.from_iterable(share.devices)):
            variables.update(showing(list(dict.fromkeys(devices)), os.environ))
    return variables
