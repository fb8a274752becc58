"""What a batch system has to do for a cluster."""

import os
from collections.abc import Awaitable, Hashable, Sequence
from dataclasses import dataclass

from tidemill.cluster.core.job_status import JobPhase, JobStatus


@dataclass(frozen=True)
class JobRequest:
    """What ``JobBackend.submit`` is asked for."""

    seats: tuple[Hashable, ...]  # The job's name in ``cluster.workers``; several for an array.
    script: str = ""  # The path of an executable file, to be run once on each node.
    name: str = ""
    cores: int = 1  # On each node.
    memory: int = 0  # Bytes, on each node.
    nodes: int = 1
    walltime: float = float("inf")  # Seconds.
    has_default_walltime: bool = False
    queue: str = ""
    account: str = ""
    directives: tuple[str, ...] = ()  # The user's ``job_extra_directives``.
    log_directory: str = ""  # It exists.
    after: tuple[str, ...] = ()  # With ``has_dependencies``, the jobs that must end first.


class JobBackend:
    """A batch system. Subclass it, and give an instance to ``BatchCluster(backend=...)``.

    ``submit``, ``poll`` and ``cancel`` may block, since each has a thread of its own. So they may
    run at the same time. If they are ``async def``, they run on the cluster's loop.
    """

    name = "The batch system"  # For messages.
    has_dependencies = False

    def submit(self, request: JobRequest) -> str | Sequence[str] | Awaitable[str | Sequence[str]]:
        """Queue the job, and return its id.

        Raise ``JobRefused`` if it will never be taken, and ``JobDeferred`` if it may be later.
        After any other error, the job is taken to exist until polls have shown otherwise.
        """
        raise NotImplementedError(f"{type(self).__name__} does not define submit(request).")

    def poll(self, expected: Sequence[str]) -> Sequence[JobStatus] | Awaitable[Sequence[JobStatus]]:
        """All jobs that it has submitted and still knows of. Others of the user's do no harm.

        ``expected`` holds the ids of those that the cluster has no other news of. One that is left
        out twice is cancelled and replaced, so raise rather than give an answer that may be wrong.
        """
        raise NotImplementedError(f"{type(self).__name__} does not define poll(expected).")

    def cancel(self, ids: Sequence[str]) -> Awaitable[None] | None:
        """Return only if none of these jobs will run on. Some may have ended already."""
        raise NotImplementedError(f"{type(self).__name__} does not define cancel(ids).")

    def log(self, job_id: str) -> str | None:
        """What the job has printed, or the end of that. None if there is no log."""
        return None

    def close(self) -> None:
        """Stop anything that runs in the background. The jobs have been cancelled."""


def alive_in(folder: str, statuses: Sequence[JobStatus]) -> list[str]:
    """The jobs whose scripts are in a run's folder, as far as they can be told."""
    ours = (each for each in statuses if each.script.startswith(folder + os.sep))
    return [each.id for each in ours if each.phase is not JobPhase.ENDED]
