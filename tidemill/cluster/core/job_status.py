"""What a back end can say of a job: how it stands, and why it was not taken."""

import enum
from dataclasses import dataclass
from typing import get_type_hints


class JobPhase(enum.Enum):
    """How far a job has come, as a back end reports it in a ``JobStatus``.

    - ``PENDING``: it is waiting in the queue.
    - ``RUNNING``: it has started.
    - ``ENDING``: it has stopped, and the batch system will soon say why.
    - ``ENDED``: it is over.
    - ``UNKNOWN``: the back end cannot tell, so the job is taken to be alive.
    """

    PENDING = "pending"
    RUNNING = "running"
    ENDING = "ending"
    ENDED = "ended"
    UNKNOWN = "unknown"


class EndCause(enum.Enum):
    """Why a job ended, which decides whether the tasks that it was running are blamed.

    - ``TIME``: it reached its walltime.
    - ``OUTSIDE``: it was cancelled or preempted.
    - ``MACHINE``: its node failed.
    - ``ITSELF``: it failed or ran out of memory.

    Only the last two count towards a task's ``scheduler.allowed-failures``.
    """

    TIME = "its time was up"
    OUTSIDE = "it was cancelled or preempted"
    MACHINE = "its node failed"
    ITSELF = "it failed or ran out of memory"


@dataclass(frozen=True)
class JobStatus:
    """One job in the answer to ``JobBackend.poll``. Only ``id`` and ``phase`` are needed.

    Give the three times if you can. With them, workers leave just before the job's real end, and
    bills count from its real start. Without them, the walltime is counted from the last poll that
    showed the job as pending.

    Parameters
    ----------
    id
        The id that ``submit`` returned.
    phase
        How far the job has come.
    state, reason
        The batch system's own words, such as ``"PENDING"`` and ``"Priority"``, which the user sees.
    seconds_left
        How long the job may still run.
    limit
        The job's whole time limit, in seconds.
    seconds_used
        How long the job has run.
    script
        The job's ``request.script``, by which a job is recognised if its submission got no answer.
        Without it, such a job is submitted again, and the first waits its turn and exits at once.
    index
        The job's place in a job array. The default is 0.
    cause
        Why the job ended, if it has. The default is ``EndCause.ITSELF``.
    cores
        How many cores the job was given on all its nodes together, which budgets and bills count.
        By default it is the number that was asked for.
    seconds_to_start
        The batch system's estimate of when a pending job will start, if it has one.

    Raises
    ------
    TypeError
        If a value has the wrong type, such as an id that is not text.

    Examples
    --------
    >>> status = JobStatus("1234", JobPhase.PENDING, state="PENDING", reason="Priority")
    """

    id: str
    phase: JobPhase
    state: str = ""
    reason: str = ""
    seconds_left: float | None = None
    limit: float | None = None
    seconds_used: float | None = None
    script: str = ""
    index: int = 0
    cause: EndCause = EndCause.ITSELF
    cores: int | None = None
    seconds_to_start: float | None = None

    def __post_init__(self) -> None:
        for name, kind in _TYPES.items():
            if not isinstance(value := getattr(self, name), kind):
                expected = getattr(kind, "__name__", kind)
                raise TypeError(f"JobStatus's {name} must be of type {expected}, not {value!r}.")


_TYPES = get_type_hints(JobStatus) | dict.fromkeys(
    ("seconds_left", "limit", "seconds_used", "seconds_to_start"), int | float | None
)


class JobRefused(Exception):
    """Raise this from ``JobBackend.submit`` if the batch system will never take the job.

    The pool stops, and tasks that only it could run fail with your message.
    """


class JobDeferred(Exception):
    """Raise this from ``JobBackend.submit`` if no job was created but one may be later.

    The job is submitted again after 1 s, and then ever less often, up to every 30 s.
    """


class TooMany(JobDeferred):
    """Fewer jobs at a time might be taken."""


class WholeNodesOnly(JobDeferred):
    """The job is for a part of a node, but would be billed for all of it."""


class DeferredInDoubt(JobDeferred):
    """No job was created, but we do not know the words: it may be for good."""


class Uncertain(Exception):
    """There was no answer, so a job may or may not have been created.

    So it is after any other error, but those may also mean no.
    """
