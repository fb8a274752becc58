"""What a back end can say of a job: how it stands, and why it was not taken."""

import enum
from dataclasses import dataclass
from typing import get_type_hints


class JobPhase(enum.Enum):
    """How far a job has come."""

    PENDING = "pending"
    RUNNING = "running"
    ENDING = "ending"  # It has stopped, and why will be told shortly.
    ENDED = "ended"
    UNKNOWN = "unknown"  # Taken to be alive.


class EndCause(enum.Enum):
    """Why a job ended. Only ``MACHINE`` and ``ITSELF`` count against the tasks that it ran."""

    TIME = "its time was up"
    OUTSIDE = "it was cancelled or preempted"
    MACHINE = "its node failed"
    ITSELF = "it failed or ran out of memory"


@dataclass(frozen=True)
class JobStatus:
    """One job in the answer to ``JobBackend.poll``. Only ``id`` and ``phase`` are needed."""

    id: str
    phase: JobPhase
    state: str = ""  # In the batch system's own words.
    reason: str = ""
    seconds_left: float | None = None
    limit: float | None = None
    seconds_used: float | None = None
    script: str = ""  # By this, a job is recognised whose submission got no answer.
    index: int = 0  # Its place in an array.
    cause: EndCause = EndCause.ITSELF

    def __post_init__(self) -> None:
        for name, kind in _TYPES.items():
            if not isinstance(value := getattr(self, name), kind):
                expected = getattr(kind, "__name__", kind)
                raise TypeError(f"JobStatus's {name} must be of type {expected}, not {value!r}.")


_TYPES = get_type_hints(JobStatus) | dict.fromkeys(
    ("seconds_left", "limit", "seconds_used"), int | float | None
)


class JobRefused(Exception):
    """The batch system will never take this job."""


class JobDeferred(Exception):
    """A passing fault. No job was created, and it will be submitted again."""


class TooMany(JobDeferred):
    """Fewer jobs at a time might be taken."""


class DeferredInDoubt(JobDeferred):
    """No job was created, but we do not know the words: it may be for good."""


class Uncertain(Exception):
    """There was no answer, so a job may or may not have been created.

    So it is after any other error, but those may also mean no.
    """
