"""What a batch system has to do for us. Its methods block, and run off the event loop."""

import enum
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from tidemill.cluster.options.request import Request


class JobPhase(enum.Enum):
    PENDING = "pending"
    RUNNING = "running"
    ENDING = "ending"  # It has stopped, and why will be told shortly.
    ENDED = "ended"
    UNKNOWN = "unknown"  # Taken to be alive.


class EndCause(enum.Enum):
    """What an ending says about the job and its tasks."""

    TIME = "its time was up"
    OUTSIDE = "it was cancelled or preempted"
    MACHINE = "its node failed"
    ITSELF = "it failed or ran out of memory"


@dataclass(frozen=True)
class JobStatus:
    id: str
    phase: JobPhase
    state: str = ""  # In the batch system's own words.
    reason: str = ""
    seconds_left: float | None = None
    limit: float | None = None
    seconds_used: float | None = None
    script: str = ""
    index: int = 0  # Its place in an array.
    blame: EndCause = EndCause.ITSELF


class JobRefused(Exception):
    """The batch system will never take this job."""


class JobDeferred(Exception):
    """A passing fault. No job was created."""


class TooMany(JobDeferred):
    """Fewer jobs at a time might be taken."""


class Uncertain(Exception):
    """There was no clear answer, so a job may or may not have been created."""


class Doubtful(Exception):
    """It failed in words that we do not know: for good, or for now."""


class DoubtfulTryLater(Doubtful, JobDeferred):
    pass


class JobBackend(Protocol):
    name: str
    has_arrays: bool
    has_dependencies: bool

    def script(self, request: Request, command: str) -> str: ...

    def submit(
        self, request: Request, script: Path, count: int, after: str | None
    ) -> list[str]: ...

    def poll(self, expected: Sequence[str] = ()) -> list[JobStatus]:
        """The user's jobs, among which some are expected. Raises if it cannot be trusted."""

    def cancel(self, ids: Sequence[str]) -> None:
        """Returns only if none of these jobs will run on."""

    def cancel_all_of(self, folder: str) -> None:
        """Cancel the jobs whose scripts are in a run's folder, as far as they can be told."""
        ours = (each for each in self.poll() if each.script.startswith(folder + os.sep))
        if alive := [each.id for each in ours if each.phase is not JobPhase.ENDED]:
            self.cancel(alive)

    def log_of(self, request: Request, job_id: str) -> Path | None: ...

    def close(self) -> None:
        """Stop anything that runs in the background."""
        return
