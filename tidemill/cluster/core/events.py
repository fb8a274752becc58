"""What the provisioner is told and what it asks for, beside what the scheduler's port has."""

from collections.abc import Callable, Hashable, Sequence, Set
from typing import NamedTuple, TypeAlias

from tidemill.adaptive.history import History
from tidemill.adaptive.pools import MAIN, PoolView
from tidemill.adaptive.sizing.scaler import PoolScaler
from tidemill.cluster.core.adoption import Adopt
from tidemill.cluster.core.job_status import JobStatus
from tidemill.cluster.core.job_table import Cancel, Job, Poll, Submit
from tidemill.cluster.core.plan import Spec
from tidemill.scheduler.port import Command, SchedulerEvent

# From the cluster's user, or from its controller


class AddPool(NamedTuple):
    view: PoolView
    template: Spec | None
    new_job: Callable[[], dict[Hashable, Spec]]
    scaler: PoolScaler | None = None  # With one, the pool scales by itself.


class Scale(NamedTuple):
    workers: int
    reason: str
    pool: str = MAIN


class DropJobs(NamedTuple):
    names: Set[Hashable]  # Of jobs, or of any of their workers.
    reason: str


class ReplacePlan(NamedTuple):
    specs: dict[Hashable, Spec]
    reason: str


class Release(NamedTuple):
    """Give these workers no more tasks. Each group leaves as one."""

    groups: Sequence[Sequence[Hashable]]


class AttachScaler(NamedTuple):
    """A controller is to step it."""

    scaler: PoolScaler
    budget: float | None = None  # Core-seconds from now on.


class DetachScaler(NamedTuple):
    scaler: PoolScaler


class Refresh(NamedTuple):
    """Something may have changed that is no event, such as a bound or an entry of the plan."""

    replan: bool = False  # Also plan the deadlines again.


class Suspend(NamedTuple):
    """Give every job back, once its tasks have ended, and ask for no other; or go on again."""

    is_on: bool


class Remember(NamedTuple):
    """What earlier runs have left."""

    history: History
    budget_used: float  # Core-seconds, which count against any budget.


class Revive:
    """Give the pools that have stopped another chance."""


UserEvent: TypeAlias = (
    Adopt
    | Remember
    | Revive
    | Suspend
    | AddPool
    | Scale
    | DropJobs
    | ReplacePlan
    | AttachScaler
    | DetachScaler
    | Refresh
)

# From the back end


class Submitted(NamedTuple):
    submission: Submit
    outcome: Sequence[str] | Exception  # The jobs' ids, or what went wrong.


class Polled(NamedTuple):
    poll: Poll
    outcome: Sequence[JobStatus] | Exception


class Cancelled(NamedTuple):
    ids: Sequence[str]
    error: Exception | None


class LogRead(NamedTuple):
    job: Job
    text: str | None


class JobsChanged:
    """A poll would bring news."""


BackendEvent: TypeAlias = Submitted | Polled | Cancelled | LogRead | JobsChanged

# From the driver


class Started(NamedTuple):
    """The scheduler runs, so jobs can be submitted."""

    unix_time: float


class Tick(NamedTuple):
    unix_time: float
    last_took: float = 0.0  # The CPU seconds of the tick before.


class Survey:
    """A controller is about to step. Unlike ``Refresh``, it is cheap if nothing has happened."""


Event: TypeAlias = UserEvent | BackendEvent | SchedulerEvent | Started | Tick | Survey | Release


class ReadLog(NamedTuple):
    job: Job


class WakeControllers:
    pass


BackendInstruction: TypeAlias = Submit | Poll | Cancel | ReadLog
Instruction: TypeAlias = BackendInstruction | WakeControllers | Command
