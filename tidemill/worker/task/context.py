"""What code that runs in a worker can find out about where it is."""

import importlib
import threading
from collections.abc import Callable, Sequence
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Protocol

from tidemill.protocol.connections.control import FromWorker, RunWaits
from tidemill.protocol.connections.launch import Assignment
from tidemill.protocol.messages import Grant
from tidemill.worker.task.class_versions import ClassCache, ClassScope
from tidemill.worker.task.execution import Interrupted
from tidemill.worker.task.values.kept import KeptValues


class TaskThread:
    """A thread that runs tasks. It may be interrupted only while it is in a task's own code."""

    __slots__ = (
        "calling",
        "child",
        "classes",
        "exit_status",
        "grant",
        "ident",
        "is_owed_interrupt",
        "is_shielded",
        "leave_seat",
        "logs",
        "outside",
        "slot",
        "waits",
    )

    def __init__(self, slot: "RunningSlot", worker: "WorkerContext") -> None:
        self.ident = threading.get_ident()
        self.slot = slot
        self.classes = ClassScope(worker._classes)
        self.calling = 0  # That task's run.
        self.grant: Grant | None = None
        self.is_shielded = False  # It must not be interrupted just now.
        self.outside = 0  # Its run, once that has given up the slot.
        self.is_owed_interrupt = False  # That run has been given up for good.
        self.child = 0  # The process that runs the task's code instead, if there is one.
        self.exit_status: int | None = None  # Of the last such process.
        self.logs: list[str | None] = [None, None]  # Where its stdout and stderr went.
        self.leave_seat: Callable[[], None] | None = None  # If it has rejoined since it left.
        self.waits = (0, 0.0, 0.0)  # A run, since when it has mostly waited, and for how long.

    def take_interrupt(self) -> None:
        """Called as a wait begins or ends, when an exception from outside might come too late."""
        if self.is_owed_interrupt and not self.is_shielded and threading.get_ident() == self.ident:
            self.is_owed_interrupt = False
            raise Interrupted


class RunningSlot(Protocol):
    """What a task's helpers need of its slot."""

    words: memoryview
    marker: dict[str, str]
    labels: dict[int, tuple[int, int]]  # By run: its task's number in the journal, and its attempt.
    owner: TaskThread | None  # The thread that serves it now.
    loading: int  # The nanoseconds spent on inputs and on results, which are yet to be reported.
    storing: int

    @property
    def is_in_job(self) -> bool: ...

    @property
    def is_evicted(self) -> bool: ...

    def is_stopping(self, thread: TaskThread) -> bool:
        """Whether the thread's run has been cancelled, or is out of time."""

    def begin(self, grant: Grant) -> None:
        """The task's own code is about to run, so its walltime starts."""

    def doubt(self) -> None:
        """The worker may have been left broken, and is to be replaced."""

    def secede(self, thread: TaskThread, run: int, to_wait: bool) -> None:
        """Go on without this run, unless that has happened or the run is over."""


class WorkerContext:
    """A worker as its tasks and plugins see it. ``get_worker`` returns one.

    You can set attributes of your own on it, such as an open connection or a loaded model. They
    last as long as the worker, and its tasks share them.

    Attributes
    ----------
    name
        The worker's name, which ``workers=`` accepts. ``id`` is the same.
    address
        Its address, as in the results of ``client.run`` and ``client.scheduler_info``.
    nthreads
        How many tasks it runs at once.
    memory_limit
        Its memory in bytes, or 0 for no limit.
    local_directory
        Its scratch folder, which also holds the files from ``client.upload_file``.
    plugins
        A dict of its plugins, by name.
    """

    def __init__(
        self,
        assignment: Assignment,
        is_a_process: bool,
        tell_supervisor: Callable[[FromWorker], None],
    ) -> None:
        info, scheduler, credentials, folder, timeout, worker_settings = assignment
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
        self._is_at_home = worker_settings.is_at_home
        self._job_folder = worker_settings.job_folder
        self._campaign = worker_settings.campaign
        self._scheduler_wait = timeout if worker_settings.campaign else 0.0
        self._mpi_launcher = worker_settings.mpi_launcher
        self._shared_folders: dict[str, bool] = {}  # Whether the scheduler has the same ones.
        self._classes = ClassCache()
        self._values = KeptValues(info.memory_limit)
        self._shares_inputs = info.shares_inputs
        self._client: Any = None  # Shared by the tasks that call ``get_client``.
        self._client_uses = 0
        self._client_lock = threading.Lock()
        self._slot: RunningSlot | None = None  # Given up for threads that no task started.
        self._loop: Any = None  # Runs every coroutine, once there has been one.
        self._loop_lock = threading.Lock()
        # The pickled calls that make another process like this one, each with what it sets up.
        self._preparations: dict[tuple[str, str], bytes] = {}

    def log_event(self, topic: str | Sequence[str], msg: Any) -> None:
        """Do what ``client.log_event`` does. It is never awaited.

        Parameters
        ----------
        topic, msg
            As for ``Client.log_event``. A dict gets this worker's address under ``"worker"``.
        """
        from tidemill.protocol.connections.coordination import LogEvent
        from tidemill.protocol.events import pack_event, topics_of

        msg = {**msg, "worker": self.address} if isinstance(msg, dict) else msg
        self._ask(LogEvent(topics_of(topic), pack_event(msg)))

    def get_current_task(self) -> Any:
        """Return the key of the task that calls this.

        Raises
        ------
        ValueError
            If it is not called by a task.
        """
        from tidemill.protocol.connections.questions import KeyOfRun

        if (thread := current.place.thread) is None:
            raise ValueError("No task is running here: get_current_task() only works inside one.")
        return self._ask(KeyOfRun(self.address, current.place.run or thread.calling))

    def _ask(self, question: Any) -> Any:
        """The client's package builds on this one, so it is found by name."""
        client = importlib.import_module("tidemill").get_client()
        answer = client._ask(question)
        on_its_loop = importlib.import_module("asyncio")._get_running_loop() is client._aio
        return None if on_its_loop else answer.result()

    def __repr__(self) -> str:
        return f"<Worker {self.name!r} at {self.address}>"


if TYPE_CHECKING:

    class OpenWorkerContext(WorkerContext):
        """As users' code sees it: with whatever attributes their tasks and plugins have set."""

        def __getattr__(self, name: str) -> Any: ...

        def __setattr__(self, name: str, value: Any) -> None: ...

else:
    OpenWorkerContext = WorkerContext


class TaskPlace:
    """The worker that some code runs in, and the task that it works for, if any."""

    __slots__ = ("is_helper", "on_wait", "run", "thread", "worker")

    def __init__(self, worker: WorkerContext | None, thread: TaskThread | None = None) -> None:
        self.worker = worker
        self.thread = thread
        self.run: int | None = None  # None in the task's thread, which goes from run to run.
        self.is_helper = False  # It runs beside the task, rather than in its stead.
        self.on_wait: Callable[[bool], None] | None = None  # In an actor's thread.

    def passed_on(self, *, to_helper: bool) -> "TaskPlace":
        """For a thread or a coroutine that is started here."""
        place = TaskPlace(self.worker, self.thread)
        place.is_helper = to_helper or self.is_helper
        if self.thread is not None:
            place.run = self.thread.calling if self.run is None else self.run
        return place

    def secede(self, to_wait: bool) -> None:
        thread, run = self.thread, self.run
        if thread is None or (run is not None and not 0 < run == thread.calling):
            # It is no running task's own, but may be working for one, as a pool's threads do.
            assert self.worker is not None
            slot = thread.slot if thread else self.worker._slot
            if slot is None or (thread := slot.owner) is None or not (run := thread.calling):
                return
            self.thread, self.run, self.is_helper = thread, run, True
        if leave_seat := thread.leave_seat:
            leave_seat()
        thread.slot.secede(thread, run or thread.calling, to_wait and not self.is_helper)
        thread.take_interrupt()


INHERITED = "_tidemill_place"  # The attribute of a thread that was started within a worker.
coroutine_place: ContextVar[TaskPlace | None] = ContextVar("tidemill_place", default=None)


class _Current(threading.local):
    is_a_rank = False  # Of an MPI function, which has a process of its own.
    of_process = TaskPlace(None)

    def __init__(self) -> None:
        self.of_thread: TaskPlace | None = getattr(threading.current_thread(), INHERITED, None)

    @property
    def place(self) -> TaskPlace:
        return coroutine_place.get() or self.of_thread or self.of_process

    @property
    def worker(self) -> WorkerContext | None:
        return self.place.worker

    @property
    def thread(self) -> TaskThread:
        thread = self.place.thread
        assert thread is not None
        return thread

    @property
    def slot(self) -> RunningSlot:
        return self.thread.slot

    @property
    def grant(self) -> Grant | None:
        thread = self.place.thread
        return None if thread is None else thread.grant

    @property
    def label(self) -> tuple[int, int]:
        """The task's number in the journal, or zero, and which of its attempts this is."""
        return self.slot.labels.get(self.thread.calling, (0, 1))

    @property
    def secede(self) -> Callable[[bool], None] | None:
        """Gives the running task's slot to a new thread. Called before it waits for others."""
        place = self.place
        return place.secede if place.thread or place.is_helper else None

    @property
    def report_wait(self) -> Callable[[bool], None] | None:
        """After that, says when it begins and ends a wait, in which it cannot cause a crash."""
        place = self.place
        if place.thread is None or place.worker is None or place.is_helper:
            return place.on_wait
        if not (run := place.thread.outside) or place.run not in (None, run):
            return None
        tell, thread = place.worker._tell_supervisor, place.thread

        def report(is_waiting: bool) -> None:
            tell(RunWaits(run, is_waiting))
            thread.take_interrupt()

        return report


current = _Current()


def own_process(worker: WorkerContext) -> None:
    """All threads of this process are the worker's, however they were started."""
    _Current.of_process = TaskPlace(worker)


def get_worker() -> OpenWorkerContext:
    """Return the worker that is running the calling task.

    It also works in a plugin, in a function given to ``client.run``, and in threads that a task
    has started.

    Returns
    -------
    WorkerContext
        It has the worker's ``name``, ``address``, ``nthreads``, ``memory_limit``,
        ``local_directory`` and ``plugins``. Attributes that you set on it are there for the
        worker's later tasks, unless your task has a process of its own, as one with ``gpus``
        has. A type checker sees those attributes as ``Any``.

    Raises
    ------
    ValueError
        If it is called outside a worker, or in a function that runs on MPI ranks.

    Examples
    --------
    Build a table once in each worker, rather than once in each task:

    >>> def look_up(n):
    ...     worker = get_worker()
    ...     if not hasattr(worker, "cubes"):
    ...         worker.cubes = [i**3 for i in range(1000)]
    ...     return worker.cubes[n]
    >>> client.gather(client.map(look_up, [2, 3]))
    [8, 27]
    """
    if (worker := current.worker) is None:
        refuse_on_a_rank("get_worker()", "Use comm.rank, or socket.gethostname().")
        raise ValueError("No worker found: get_worker() only works inside a task.")
    return worker  # type: ignore[return-value]  # They are one class at run time.


def refuse_on_a_rank(call: str, fix: str) -> None:
    if current.is_a_rank:
        raise ValueError(
            f"{call} does not work in a function with ranks, since each rank is a process "
            f"outside the worker. {fix}"
        )
