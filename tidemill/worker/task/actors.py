"""The actors of a worker: creating them, calling their methods, and pickling them to move."""

import functools
import importlib
import inspect
import pickle
import queue
import threading
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

from tidemill.protocol import pickling
from tidemill.protocol.actors import NewActor
from tidemill.protocol.connections.control import ActorAnswered, ActorPacked, CallActor, PackActor
from tidemill.protocol.connections.coordination import CarryInAnswer
from tidemill.protocol.failures import serialization_failure
from tidemill.protocol.messages import FAILED, INLINE_LIMIT, STORED, Failure, Outcome
from tidemill.protocol.pickling import dumps, serialize
from tidemill.protocol.storage.blobs import blob_path, lay_out, write_blob
from tidemill.worker.task import execution, forks
from tidemill.worker.task.class_versions import ClassScope
from tidemill.worker.task.context import WorkerContext, current, get_worker
from tidemill.worker.task.event_loop import loop_of, run_coroutine

LARGEST_MESSAGE = 256 * 2**20
_Job: TypeAlias = Callable[[], None]
_RELEASED = (FAILED, Failure("RuntimeError", "The actor has been released."))


class Description(NamedTuple):
    """What a handle knows of its actor, without needing its class."""

    type_name: str
    methods: dict[str, bool]  # Whether each is ``async def``.
    attributes: frozenset[str]


class HostedActor:
    def __init__(self, instance: Any, key: Any) -> None:
        self.instance = instance
        self.key = key
        self.lock = threading.RLock()  # Held for a plain method's call.
        self.is_waiting = False  # That method waits for something in the cluster.

    def note_wait(self, is_waiting: bool) -> None:
        self.is_waiting = is_waiting

    def __reduce__(self) -> tuple[Any, ...]:
        return HostedActor, (self.instance, self.key)


class _InActor(threading.local):
    host: "ActorHost | None" = None
    is_packing = False


_in_actor = _InActor()


class _Call(NamedTuple):
    function: Callable[..., Any]
    args: tuple[Any, ...]

    def __reduce__(self) -> tuple[Any, ...]:
        return self.function, self.args


def create_actor(
    bind: Callable[..., Any], key: Any, build: Callable[..., Any], /, *args: Any, **kwargs: Any
) -> NewActor:
    """``bind`` makes the handle from the key and the description, wherever it is unpickled."""
    instance = build(*args, **kwargs)
    instance = run_coroutine(instance) if inspect.iscoroutine(instance) else instance
    handle = pickle.dumps(_Call(bind, (key, _describe(instance))), pickling.PROTOCOL)
    return _settle(HostedActor(instance, key), handle)


create_actor._launches_itself = True  # type: ignore[attr-defined]  # No process of its own.


def _settle(hosted: HostedActor, handle: bytes = b"") -> NewActor:
    current.thread.classes.share()  # Later tasks must not set its class's variables back.
    _confirm_kept_futures(get_worker())
    return NewActor(hosted, handle)


_settle._launches_itself = True  # type: ignore[attr-defined]


def _describe(instance: Any) -> Description:
    methods, attributes = {}, set()
    for name in dir(instance):
        member = inspect.getattr_static(instance, name, None)
        member = member.__func__ if isinstance(member, classmethod | staticmethod) else member
        if callable(member) or isinstance(member, functools.partialmethod):
            methods[name] = inspect.iscoroutinefunction(member)
        else:
            attributes.add(name)
    return Description(type(instance).__name__, methods, frozenset(attributes))


def is_moving_an_actor() -> bool:
    """Whether that is why this thread pickles."""
    return _in_actor.is_packing


def call_directly(key: Any, pickled: bytes) -> tuple[Outcome, Sequence[Any]] | None:
    """For one actor's call of another in the same worker, which may be waiting for the first."""
    host = _in_actor.host
    held = list(get_worker()._values.held.values()) if host else []
    hosted = next((each for each in held if type(each) is HostedActor and each.key == key), None)
    if hosted is None:
        return None
    try:
        with hosted.lock:
            value = _invoke(hosted, pickled)
        return _pickled(run_coroutine(value) if inspect.iscoroutine(value) else value)
    except Exception as error:
        return execution.raised(error), ()


class ActorHost:
    """Each actor has a thread for its plain methods. One more reads attributes, and starts the
    ``async def`` methods on the worker's loop."""

    def __init__(
        self,
        worker: WorkerContext,
        start_thread: Callable[[_Job, str], None],
        flush_output: Callable[[], None],
    ) -> None:
        self._worker = worker
        self._start_thread = start_thread
        self._flush_output = flush_output
        self._queues: dict[str, queue.SimpleQueue[_Job | None]] = {}

    def take(self, order: CallActor | PackActor) -> None:
        hosted = self._worker._values.held.get(order.name)
        if isinstance(order, PackActor):
            self._queue(order.name).put(functools.partial(self._pack, hosted, order.call))
        else:
            jobs = self._queue("" if order.is_prompt or hosted is None else order.name)
            jobs.put(functools.partial(self._call, hosted, order))

    def forget(self, names: Sequence[str]) -> None:
        for name in names:
            if jobs := self._queues.pop(name, None):
                jobs.put(None)

    def close(self) -> None:
        self.forget(list(self._queues))

    def _queue(self, name: str) -> queue.SimpleQueue[_Job | None]:
        if name not in self._queues:
            jobs = self._queues[name] = queue.SimpleQueue()
            self._start_thread(functools.partial(self._serve, jobs, bool(name)), "actor")
        return self._queues[name]

    def _serve(self, jobs: queue.SimpleQueue[_Job | None], is_an_actors: bool) -> None:
        _in_actor.host = self if is_an_actors else None
        while job := jobs.get():
            job()
            del job  # Or a released actor would stay in memory.

    def _call(self, hosted: HostedActor | None, order: CallActor) -> None:
        if hosted is None:
            self._answer(order.call, _RELEASED, ())
            return
        current.place.on_wait = None if order.is_prompt else hosted.note_wait
        try:
            with threading.RLock() if order.is_prompt else hosted.lock:
                value = _invoke(hosted, order.pickled)
            if inspect.iscoroutine(value) and order.is_prompt:
                loop_of(self._worker).spawn(self._finish(order.call, value))
                return
            result = _pickled(run_coroutine(value) if inspect.iscoroutine(value) else value)
        except BaseException as error:
            result = execution.raised(error), ()
        finally:
            current.place.on_wait = None
        self._answer(order.call, *result)

    async def _finish(self, call: int, coroutine: Any) -> None:
        try:
            result = _pickled(await coroutine)
        except BaseException as error:
            result = execution.raised(error), ()
        if jobs := self._queues.get(""):  # Answering may block, which the loop must not.
            jobs.put(functools.partial(self._answer, call, *result))

    def _answer(self, call: int, outcome: Outcome, futures: Sequence[Any]) -> None:
        _carry(call, futures)
        _confirm_kept_futures(self._worker)
        self._flush_output()
        self._worker._tell_supervisor(ActorAnswered(self._worker.address, call, outcome))

    def _pack(self, hosted: HostedActor | None, call: int) -> None:
        futures = pickling.carried.futures = list[Any]()
        outcome: Outcome
        _in_actor.is_packing = True
        try:
            if isinstance(pieces := serialize(hosted, INLINE_LIMIT), bytes):
                outcome = pieces
            else:
                name = f"a{call}"
                nbytes = write_blob(blob_path(self._worker.local_directory, name), lay_out(pieces))
                outcome = (STORED, name, nbytes, b"")
        except BaseException as error:
            outcome = (FAILED, serialization_failure("It could not be pickled", error))
        finally:
            pickling.carried.futures, _in_actor.is_packing = None, False
        _carry(call, futures)
        payload = pickle.dumps(((_Call(pickling.input_value, (0,)),), None))
        report = ActorPacked(self._worker.address, call, outcome, dumps(_settle), payload)
        self._worker._tell_supervisor(report)


def _invoke(hosted: HostedActor, pickled: bytes) -> Any:
    """Read an attribute, and call it if there are arguments. With no name, say if it is waiting."""
    load = functools.partial(pickle.loads, pickled)
    scope = ClassScope(get_worker()._classes, prepares=True)
    try:
        name, args, kwargs = scope.settle(load(), load)
        if name is None:
            return hosted.is_waiting
        with forks.ChildrenExit():
            member = getattr(hosted.instance, name)
            return member if args is None else member(*args, **kwargs)
    finally:
        scope.release()


def _pickled(value: Any) -> tuple[Outcome, Sequence[Any]]:
    """With the futures that are in it."""
    outer = pickling.carried.futures
    futures = pickling.carried.futures = list[Any]()
    try:
        if len(answer := dumps(value)) > LARGEST_MESSAGE:
            raise ValueError("it is over 256 MiB. Scatter it, and return the future")
        return answer, futures
    except Exception as error:
        return (FAILED, serialization_failure("The result could not be pickled", error)), ()
    finally:
        pickling.carried.futures = outer


def _confirm_kept_futures(worker: WorkerContext) -> None:
    """An actor may keep the futures and handles that it was given, which their sender now drops."""
    if worker._client is not None:
        worker._client._session.confirm_wants()


def _carry(call: int, futures: Sequence[Any]) -> None:
    """Have the scheduler keep them, before this worker can let them go."""
    if futures:
        client = importlib.import_module("tidemill").get_client()
        kept = client._submitter.at_hand(futures)
        client._ask(CarryInAnswer(call, [future.key for future in kept])).result()
