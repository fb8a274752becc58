"""What a batch system has to do for a cluster."""

import os
from collections.abc import Awaitable, Hashable, Sequence
from dataclasses import dataclass

from tidemill.cluster.core.job_status import JobPhase, JobStatus


@dataclass(frozen=True)
class JobRequest:
    """The job that ``JobBackend.submit`` is asked to queue.

    Parameters
    ----------
    seats
        The job's name in ``cluster.workers``, as a tuple of one.
    script
        The path of an executable file that starts the workers. Run it once on each node.
    name
        The user's ``job_name``.
    cores
        How many cores to ask for on each node.
    memory
        How many bytes to ask for on each node.
    nodes
        How many nodes to ask for.
    walltime
        The time limit in seconds, or infinity for none.
    has_default_walltime
        True if the user gave no walltime, so that it is the default of 30 minutes.
    queue, account
        The user's ``queue`` and ``account``. They may be empty.
    directives
        The user's ``job_extra_directives``.
    log_directory
        A folder that exists, for the job's output.
    after
        The ids of the jobs that must end before this one starts. It is empty unless the back end
        sets ``has_dependencies``.
    """

    seats: tuple[Hashable, ...]
    script: str = ""
    name: str = ""
    cores: int = 1
    memory: int = 0
    nodes: int = 1
    walltime: float = float("inf")
    has_default_walltime: bool = False
    queue: str = ""
    account: str = ""
    directives: tuple[str, ...] = ()
    log_directory: str = ""
    after: tuple[str, ...] = ()


class JobBackend:
    """How to submit, list and cancel jobs on a batch system that Tidemill does not know.

    Subclass it, define ``submit``, ``poll`` and ``cancel``, and give an instance to
    ``BatchCluster(backend=...)``. Tidemill does the scaling, the retries and the replacing of jobs
    that end. ``tidemill.testing.check_backend`` tests your class with real jobs.

    The three methods may block, and may run at the same time, since each has a thread of its own.
    Give the commands that they run a time limit. They may also be ``async def``, and then run on
    the cluster's loop.

    Set the class attribute ``name`` to the batch system's name, for messages. Set
    ``has_dependencies = True`` if ``submit`` makes a job wait for those in ``request.after``, so
    that a job's successor can queue before the job ends.

    Examples
    --------
    This back end runs each job as a process on this machine.

    >>> import subprocess
    >>> class Processes(JobBackend):
    ...     def __init__(self):
    ...         self.jobs = {}
    ...
    ...     def submit(self, request):
    ...         process = subprocess.Popen([request.script], stderr=subprocess.DEVNULL)
    ...         self.jobs[str(process.pid)] = process
    ...         return str(process.pid)
    ...
    ...     def poll(self, expected):
    ...         alive = [pid for pid, job in self.jobs.copy().items() if job.poll() is None]
    ...         return [JobStatus(pid, JobPhase.RUNNING) for pid in alive]
    ...
    ...     def cancel(self, ids):
    ...         for pid in ids:
    ...             self.jobs[pid].kill()
    ...             self.jobs[pid].wait()
    >>> job = {"cores": 1, "memory": "1GB", "scheduler_options": {"host": "127.0.0.1"}}
    >>> with BatchCluster(1, backend=Processes(), **job) as cluster, Client(cluster) as client:
    ...     client.submit(sum, [1, 2, 3]).result()
    6
    """

    name = "The batch system"  # For messages.
    has_dependencies = False

    def submit(self, request: JobRequest) -> str | Sequence[str] | Awaitable[str | Sequence[str]]:
        """Queue one job.

        Parameters
        ----------
        request
            The script to run and what to ask the batch system for.

        Returns
        -------
        str
            The job's id.

        Raises
        ------
        JobRefused
            Raise this if the job will never be taken. The pool stops, and tasks that only it could
            run fail with your message. An ``OSError``, such as a missing command, does the same.
        JobDeferred
            Raise this if no job was created but one may be later. It is tried again.
        Exception
            After any other error, including ``TimeoutError`` and ``ConnectionError``, the job is
            taken to exist until two polls have not shown it. If that happens three times and no job
            was ever accepted, the pool stops.
        """
        raise NotImplementedError(f"{type(self).__name__} does not define submit(request).")

    def poll(self, expected: Sequence[str]) -> Sequence[JobStatus] | Awaitable[Sequence[JobStatus]]:
        """List the jobs that this back end has submitted and still knows of.

        A job that two polls in a row leave out is cancelled and replaced, unless its workers are
        connected. So raise an error rather than return a list that may be incomplete. A poll that
        fails is reported and tried again.

        Parameters
        ----------
        expected
            The ids of the jobs that the cluster has no other news of.

        Returns
        -------
        list of JobStatus
            One for each job. It does no harm to list the user's other jobs too.
        """
        raise NotImplementedError(f"{type(self).__name__} does not define poll(expected).")

    def cancel(self, ids: Sequence[str]) -> Awaitable[None] | None:
        """Cancel jobs, and return only when none of them will run on.

        If this raises, the error is reported and the cancellation is tried again.

        Parameters
        ----------
        ids
            The jobs' ids. Some of the jobs may have ended already.
        """
        raise NotImplementedError(f"{type(self).__name__} does not define cancel(ids).")

    def log(self, job_id: str) -> str | None:
        """Return what a job has printed, which explains a job that dies at its start. Optional.

        Parameters
        ----------
        job_id
            The id that ``submit`` returned.

        Returns
        -------
        str or None
            The log or the end of it, or None if there is no log.
        """
        return None

    def close(self) -> None:
        """Stop any background work, once the cluster's jobs have been cancelled. Optional."""


def alive_in(folder: str, statuses: Sequence[JobStatus]) -> list[str]:
    """The jobs whose scripts are in a run's folder, as far as they can be told."""
    ours = (each for each in statuses if each.script.startswith(folder + os.sep))
    return [each.id for each in ours if each.phase is not JobPhase.ENDED]
