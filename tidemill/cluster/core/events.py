"""What the provisioner is told and what it asks for, beside what the scheduler's port has."""

from collections.abc import Callable, Hashable, Sequence, Set
from dataclasses import dataclass
from typing import TypeAlias

from tidemill.adaptive.pools import MAIN, PoolView
from tidemill.adaptive.sizing.scaler import PoolScaler
from tidemill.cluster.core.job_status import JobStatus
from tidemill.cluster.core.job_table import Cancel, Job, Poll, Submit
from tidemill.cluster.core.plan import Spec
from tidemill.scheduler.port import Command, SchedulerEvent

# From the cluster's user, or from its controller


@dataclass(frozen=True)
class AddPool:
    view: PoolView
    template: Spec | None
    new_job: Callable[[], dict[Hashable, Spec]]
    scaler: PoolScaler | None = None  # With one, the pool scales by itself.


@dataclass(frozen=True)
class Scale:
    workers: int
    reason: str
    pool: str = MAIN


@dataclass(frozen=True)
class DropJobs:
    names: Set[Hashable]  # Of jobs, or of any of their workers.
    reason: str


@dataclass(frozen=True)
class ReplacePlan:
    specs: dict[Hashable, Spec]
    reason: str


@dataclass(frozen=True)
class Release:
    """Give these workers no more tasks. Each group leaves as one."""

    groups: Sequence[Sequence[Hashable]]


@dataclass(frozen=True)
class AttachScaler:
    """A controller is to step it."""

    scaler: PoolScaler
    budget: float | None = None  # Core-seconds from now on.


@dataclass(frozen=True)
class DetachScaler:
    scaler: PoolScaler


@dataclass(frozen=True)
class Refresh:
    """Something may have changed that is no event, such as a bound or an entry of the plan."""

    replan: bool = False  # Also plan the deadlines again.


UserEvent: TypeAlias = (
    AddPool | Scale | DropJobs | ReplacePlan | AttachScaler | DetachScaler | Refresh
)

# From the back end


@dataclass(frozen=True)
class Submitted:
    submission: Submit
    outcome: Sequence[str] | Exception  # The jobs' ids, or what went wrong.


@dataclass(frozen=True)
class Polled:
    poll: Poll
    outcome: Sequence[JobStatus] | Exception


@dataclass(frozen=True)
class Cancelled:
    ids: Sequence[str]
    error: Exception | None


@dataclass(frozen=True)
class LogRead:
    job: Job
    text: str | None


@dataclass(frozen=True)
class JobsChanged:
    """A poll would bring news."""


BackendEvent: TypeAlias = Submitted | Polled | Cancelled | LogRead | JobsChanged

# From the driver


@dataclass(frozen=True)
class Started:
    """The scheduler runs, so jobs can be submitted."""

    unix_time: float


@dataclass(frozen=True)
class Tick:
    unix_time: float
    last_took: float = 0.0  # The CPU seconds of the tick before.


@dataclass(frozen=True)
class Survey:
    """A controller is about to step. Unlike ``Refresh``, it is cheap if nothing has happened."""


Event: TypeAlias = UserEvent | BackendEvent | SchedulerEvent | Started | Tick | Survey | Release


@dataclass(frozen=True)
class ReadLog:
    job: Job


@dataclass(frozen=True)
class WakeControllers:
    pass


BackendInstruction: TypeAlias = Submit | Poll | Cancel | ReadLog
Instruction: TypeAlias = BackendInstruction | WakeControllers | Command
