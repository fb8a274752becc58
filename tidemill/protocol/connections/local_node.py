"""Between a local cluster and the process of its supervisor. A job is one worker."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from tidemill.protocol.connections.launch import ProcessEnvironment, WorkerSettings
from tidemill.protocol.vocabulary import Message, Vocabulary
from tidemill.protocol.wire.handshake import Credentials


class JoinScheduler(Message):
    """Comes first, and once."""

    address: str
    credentials: Credentials
    timeout: float
    parent_folder: str
    worker_settings: WorkerSettings
    start_method: str
    leftovers: Sequence[str]  # What to remove if the cluster's process is killed.
    is_persistent: bool  # Its store stays when its last worker has gone.


JOINING: Vocabulary[JoinScheduler] = Vocabulary("The local cluster", JoinScheduler)


class StartLocalWorker(Message):
    job: int
    name: Any
    shape: tuple[Any, ...]  # The fields of a ``WorkerShape``.
    environment: ProcessEnvironment


class StopLocalWorker(Message):
    job: int


class RetireLocalWorkers(Message):
    finish_tasks: bool


ToLocalNode: TypeAlias = StartLocalWorker | StopLocalWorker | RetireLocalWorkers
TO_LOCAL_NODE: Vocabulary[ToLocalNode] = Vocabulary("The local cluster", ToLocalNode)


class LocalWorkerStarted(Message):
    job: int
    address: str
    pid: int | None


class LocalWorkerEnded(Message):
    job: int
    fault: str  # Empty if it was told to go.


class JoinFailed(Message):
    reason: str


FromLocalNode: TypeAlias = LocalWorkerStarted | LocalWorkerEnded | JoinFailed
FROM_LOCAL_NODE: Vocabulary[FromLocalNode] = Vocabulary("The local supervisor", FromLocalNode)
