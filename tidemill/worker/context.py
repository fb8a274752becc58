"""What code that runs in a worker can find out about where it is."""

import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from tidemill.protocol.handshake import Credentials
from tidemill.protocol.messages import Grant, WorkerInfo


class Habits(NamedTuple):
    """How a node's workers go about memory, output, programs and files."""

    grace: float = 3.0  # Seconds between SIGTERM and SIGKILL.
    mpi_launcher: str = "auto"
    pause_at: float | None = None  # Shares of the memory limit.
    terminate_at: float | None = None
    output_rate: float | None = None
    preload: Sequence[str] = ()
    is_at_home: bool = False  # It is known to have the scheduler's files.
    job_folder: str = ""  # One that all the nodes of its job share.

    @classmethod
    def configured(cls, settings: Any, preload: Any = None, **known: Any) -> "Habits":
        return cls(
            settings["worker.grace-period"],
            settings["worker.mpi-launcher"],
            settings["worker.memory.pause"],
            settings["worker.memory.terminate"],
            settings["worker.output-rate"],
            settings.resolve("worker.preload", preload, "preload"),
            **known,
        )


class Assignment(NamedTuple):
    """All that a new worker needs in order to join."""

    info: WorkerInfo
    scheduler: str
    credentials: Credentials
    folder: str
    timeout: float
    habits: Habits

    @classmethod
    def from_wire(cls, fields: Sequence[Any]) -> "Assignment":
        info, scheduler, credentials, folder, timeout, habits = fields
        return cls(
            WorkerInfo(*info),
            scheduler,
            Credentials(*credentials),
            folder,
            timeout,
            Habits(*habits),
        )


class TaskThread:
    """A thread that runs tasks. It may be interrupted only while it is in a task's own code."""

    __slots__ = ("calling", "fork", "ident")

    def __init__(self) -> None:
        self.ident = threading.get_ident()
        self.calling = 0  # That task's run.
        self.fork = 0  # The process that runs the task's code instead, if there is one.

    def interrupt(self, run: int, error: type[BaseException]) -> bool:
        import ctypes

        arguments = ctypes.c_ulong(self.ident), ctypes.py_object(error)
        raise_in_thread = ctypes.pythonapi.PyThreadState_SetAsyncExc
        # The interpreter does not switch threads between this test and the call.
        return self.calling == run and bool(raise_in_thread(*arguments))


class RunningSlot(Protocol):
    """What a task's helpers need of its slot."""

    words: memoryview
    marker: dict[str, str]

    @property
    def is_in_job(self) -> bool: ...

    @property
    def is_evicted(self) -> bool: ...


class WorkerContext:
    """What ``get_worker`` returns. Attributes set on it last as long as the worker."""

    def __init__(
        self, assignment: Assignment, is_a_process: bool, tell_supervisor: Callable[..., None]
    ) -> None:
        info, scheduler, credentials, folder, _, habits = assignment
        self.name = self.id = info.name
        self.address = info.address
        self.nthreads = info.nthreads
        self.memory_limit = info.memory_limit
        self.local_directory = folder
        self.plugins: dict[str, Any] = {}
        self._tell_supervisor = tell_supervisor
        self._scheduler_address = scheduler
        self._credentials = credentials
        self._is_a_process = is_a_process
        self._is_at_home = habits.is_at_home
        self._job_folder = habits.job_folder
        self._mpi_launcher = habits.mpi_launcher
        self._shared_folders: dict[str, bool] = {}  # Whether the scheduler has the same ones.
        self._client: Any = None  # Shared by the tasks that call ``get_client``.
        self._client_lock = threading.Lock()

    def __repr__(self) -> str:
        return f"<Worker {self.name!r} at {self.address}>"


class _Current(threading.local):
    worker: WorkerContext | None = None
    slot: RunningSlot
    thread: TaskThread
    grant: Grant | None = None
    is_a_rank = False  # Of an MPI function, which has a process of its own.
    # Gives the running task's slot to a new thread. Called before the task waits for others.
    secede: Callable[[bool], None] | None = None
    # After that, says when it begins and ends a wait, in which it cannot have caused a crash.
    report_wait: Callable[[bool], None] | None = None


current = _Current()


def get_worker() -> WorkerContext:
    """The worker that runs the calling task."""
    if current.worker is None:
        refuse_on_a_rank("get_worker()", "Use comm.rank, or socket.gethostname().")
        raise ValueError("No worker found: get_worker() only works inside a task.")
    return current.worker


def refuse_on_a_rank(call: str, fix: str) -> None:
    if current.is_a_rank:
        raise ValueError(
            f"{call} does not work in a function with ranks, since each rank is a process "
            f"outside the worker. {fix}"
        )
