"""What a worker's process is sent before anything in ``control``."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from tidemill.protocol.messages import WorkerInfo
from tidemill.protocol.vocabulary import Message, Vocabulary
from tidemill.protocol.wire.handshake import Credentials

if TYPE_CHECKING:  # A worker never loads the settings.
    from tidemill.config.settings import Settings


class WorkerSettings(NamedTuple):
    """How a node's workers go about memory, output, programs and files."""

    grace: float = 3.0  # Seconds between SIGTERM and SIGKILL.
    mpi_launcher: str = "auto"
    pause_at: float | None = None  # Shares of the memory limit.
    terminate_at: float | None = None
    output_rate: float | None = None
    preload: Sequence[str] = ()
    shares_inputs: bool = False
    store_share: float | None = None  # Of the memory limit.
    is_at_home: bool = False  # It is known to have the scheduler's files.
    job_folder: str = ""  # One that all the nodes of its job share.
    campaign: str = ""  # Its folder. The workers then outlive their scheduler.
    job: str = ""  # The token of its batch job.

    @classmethod
    def configured(
        cls, settings: "Settings", preload: Any = None, **known: Any
    ) -> "WorkerSettings":
        return cls(
            settings["worker.grace-period"],
            settings["worker.mpi-launcher"],
            settings["worker.memory.pause"],
            settings["worker.memory.terminate"],
            settings["worker.output-rate"],
            settings.resolve("worker.preload", preload, "preload"),
            settings["worker.share-inputs"],
            settings["worker.memory.store"],
            **known,
        )


class Assignment(NamedTuple):
    """All that a new worker needs in order to join."""

    info: WorkerInfo
    scheduler: str
    credentials: Credentials
    folder: str
    timeout: float
    worker_settings: WorkerSettings


class ProcessEnvironment(NamedTuple):
    """What a worker's process takes over from the user's."""

    variables: dict[str, str]
    folder: str
    path: list[str]
    # A batch system signals every process of a job, and the supervisor answers for them all.
    outlasts_sigterm: bool = False


class SpawnWith(Message):
    """Comes first for a worker that needs a new interpreter, which must start with these."""

    variables: dict[str, str]


class Assign(Message):
    assignment: Assignment
    environment: ProcessEnvironment


SPAWNING: Vocabulary[SpawnWith] = Vocabulary("The supervisor", SpawnWith)
ASSIGNING: Vocabulary[Assign] = Vocabulary("The supervisor", Assign)
