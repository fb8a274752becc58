"""Handles on objects that live in a worker, and the futures of their methods' calls."""

from __future__ import annotations

import concurrent.futures
import contextlib
import functools
import pickle
from collections.abc import Callable, Generator
from typing import TYPE_CHECKING, Any, NoReturn

from tidemill.client.deposits import deposit_of, new_token, tell
from tidemill.client.future import Future, rebind, value_of
from tidemill.client.session.patience import wait_patiently
from tidemill.client.session.states import IS_CANCELLED, IS_ERROR, LOCK, FutureState
from tidemill.client.session.waiting import Waiter
from tidemill.client.submission.callees import Callee
from tidemill.client.submission.options import needs_in_options
from tidemill.client.submission.packing import ClientPickler
from tidemill.client.submission.submitter import Submitter
from tidemill.config.units import Duration
from tidemill.model.keys import Key, check_key, kind_of, name_of
from tidemill.protocol.actors import ACTOR_DIGEST
from tidemill.protocol.connections.coordination import AskActor, EndLoan
from tidemill.protocol.failures import restore
from tidemill.protocol.messages import FAILED, Failure, Outcome
from tidemill.protocol.pickling import PROTOCOL
from tidemill.worker.task.actors import Description, call_directly, create_actor

if TYPE_CHECKING:
    from tidemill import Client

_PROBE_SECONDS = 1.0


class Actor:
    """A handle on an object that stays in a worker, and keeps its state from call to call.

    It is the result of ``client.submit(SomeClass, ..., actor=True)``. Calling a method returns an
    ``ActorFuture`` at once, and reading an attribute fetches its value. You can pass the handle to
    tasks and to other actors. The object lasts while any handle or future of it does.

    Plain methods run one at a time, in the order of their calls, beside the worker's tasks.
    ``async def`` methods run side by side. See "Actors" in the reference.

    Examples
    --------
    >>> class Counter:
    ...     count = 0
    ...     def add(self, n):
    ...         self.count += n
    ...         return self.count
    >>> counter = client.submit(Counter, actor=True).result()
    >>> counter.add(2).result()
    2
    >>> counter.count
    2
    """

    __slots__ = ("__weakref__", "_description", "_future")

    def __init__(self, _future: Future, _description: Description) -> None:
        self._future = _future
        self._description = _description

    @property
    def key(self) -> Any:
        """The key of the task that created it."""
        return self._future.key

    @property
    def client(self) -> Client:
        """The client that this handle belongs to."""
        return self._future.client

    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") or name in Actor.__slots__:
            raise AttributeError(name)
        type_name, methods, attributes = self._description
        # Libraries look for their own attributes on any object, and must get a plain answer.
        may_be_new = not (name.startswith("_") or self.client.asynchronous)
        if not (name in methods or name in attributes or may_be_new):
            raise AttributeError(f"{type_name!r} object has no attribute {name!r}")
        self._check_not_lost()
        if name in methods:
            method = functools.partial(_call, self, name, methods[name])
            vars(method).update(__name__=name, __qualname__=f"{type_name}.{name}")
            return method
        return self._send(name, None, {}, is_prompt=True).result()

    def __setattr__(self, name: str, value: Any) -> None:
        if name not in Actor.__slots__:
            raise AttributeError(f"An actor's {name!r} can be set only by one of its methods.")
        super().__setattr__(name, value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Actor) and other.key == self.key

    def __hash__(self) -> int:
        return hash(self.key)

    def __dir__(self) -> list[str]:
        _, methods, attributes = self._description
        public = (name for name in (*methods, *attributes) if not name.startswith("_"))
        return sorted({*dir(type(self)), *public})

    def __reduce__(self) -> tuple[Any, ...]:
        return _with_future, (self._future._reduce_intact()[1], self._description)

    def __repr__(self) -> str:
        return f"<Actor: {self._description.type_name}, key={self.key}>"

    def _check_not_lost(self) -> None:
        outcome: Any
        with LOCK:
            status, outcome = self._future._state.status, self._future._state.outcome
        if status is IS_ERROR:
            raise restore(outcome[1])
        if status is IS_CANCELLED:
            raise RuntimeError(f"Worker holding Actor was lost: it was cancelled ({outcome[1]}).")

    def _send(self, name: str | None, args: Any, kwargs: Any, is_prompt: bool) -> ActorFuture:
        client, ticket = self.client, new_token()
        deposit, futures = deposit_of(client, (name, args, kwargs), f"The call of {name}")
        call = ActorFuture(f"{self._description.type_name}.{name}", self, is_prompt)
        if not is_prompt and (direct := call_directly(self.key, deposit.pickled)):
            call._settle(*direct)
            return call

        def conclude(answer: concurrent.futures.Future[Any]) -> None:
            if error := answer.exception():
                call._settle(
                    (FAILED, Failure("OSError", f"The actor could not be reached. {error}"))
                )
                return
            outcome, keys = answer.result()
            with contextlib.suppress(RuntimeError):  # The client has just closed.
                futures.extend(Future(key, client) for key in keys)
            if keys:
                tell(client, EndLoan(ticket, True))
            call._settle(outcome, futures if keys else [])

        client._ask(AskActor(ticket, self.key, deposit.pickled, is_prompt)).add_done_callback(
            conclude
        )
        return call


class ActorFuture(Future):
    """The outcome of one call of an actor's method.

    Use ``result()``, ``await``, ``done()``, ``wait`` or ``as_completed``, as with any future. It
    cannot be cancelled, retried or passed to a task. ``BaseActorFuture`` is another name for it.
    """

    __slots__ = ("_actor", "_done", "_is_prompt", "_kept")

    def __init__(self, _name: str, _actor: Actor, _is_prompt: bool) -> None:
        super().__init__(_name, _actor.client, FutureState(_name, 0))
        self._actor: Actor | None = _actor
        self._is_prompt = _is_prompt
        self._held = False  # The scheduler does not know its key.
        self._done: concurrent.futures.Future[None] = concurrent.futures.Future()
        self._done.set_running_or_notify_cancel()  # So that no waiter can cancel it.

    def result(self, timeout: Duration | None = None) -> Any:
        """Wait for the call, and return its result or raise its exception.

        Parameters
        ----------
        timeout
            How long to wait, in seconds or as text such as ``"1 minute"``. By default there is
            no limit. The call goes on after a timeout.

        Raises
        ------
        RuntimeError
            If the actor was lost.
        """
        waiter = Waiter(self.client.asynchronous, timeout)
        return waiter.run(self._result(waiter))

    def cancel(self, *_: Any, **__: Any) -> NoReturn:
        """Raise ``NotImplementedError``: stopping a method halfway could break its actor."""
        raise NotImplementedError("An actor's call cannot be cancelled. Have it check a flag.")

    def retry(self, **_: Any) -> NoReturn:
        """Raise ``NotImplementedError``. Call the method again instead."""
        raise NotImplementedError("An actor's call cannot be retried. Call the method again.")

    def __await__(self) -> Generator[Any, None, Any]:
        return self._result(Waiter(asynchronous=True)).__await__()

    def __reduce__(self) -> NoReturn:
        raise pickle.PicklingError("The future of an actor's call cannot travel. Pass its result.")

    def __repr__(self) -> str:
        return "<ActorFuture>"

    async def _result(self, waiter: Waiter) -> Any:
        async def is_stuck() -> bool:
            """A plain method that is at work needs no task to end. A moving actor needs one."""
            if self._is_prompt or (actor := self._actor) is None:
                return self._is_prompt
            probe = actor._send(None, None, None, is_prompt=True)
            try:
                brief = Waiter(not waiter.blocking, _PROBE_SECONDS)
                await brief.answer(probe._done, "the actor")
            except TimeoutError:
                return True
            return probe._state.outcome == pickle.dumps(True, PROTOCOL)

        await wait_patiently(waiter, self._done, f"the call of {self.key}", is_stuck)
        return await value_of(self, waiter)

    def _settle(self, outcome: Outcome, kept: Any = ()) -> None:
        self._actor, self._kept = None, kept  # The futures that are in its result.
        with LOCK:
            self._state.settle(outcome)
        self._done.set_result(None)


BaseActorFuture = ActorFuture


def submit_actor(
    submitter: Submitter,
    build: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    key: Key | None,
    options: tuple[Any, ...],
    pickler: Callable[..., Any] = ClientPickler,
) -> Future:
    if not callable(build):
        raise TypeError(f"The first argument must be a class or a function, not {build!r}.")
    for need in {"gpus", "ranks"}.intersection(dict(needs_in_options(options))):
        raise ValueError(
            f"An actor cannot have {need}, since it lives in its worker's own process. Choose "
            "that worker with workers=, or with a resource of your own."
        )
    key = f"{name_of(build)}-{new_token()}" if key is None else check_key(key)
    if future := submitter.reuse(key):
        return future
    callee = Callee(create_actor, ACTOR_DIGEST)
    callee.header = callee.header._replace(definition=(pickle.dumps(create_actor), True))
    arguments = (_bind, key, build, *args)
    return submitter.submit_as(
        key, kind_of(key), callee, arguments, options, pickler, kwargs=kwargs
    )


def _call(actor: Actor, name: str, is_async: bool, /, *args: Any, **kwargs: Any) -> ActorFuture:
    return actor._send(name, args, kwargs, is_prompt=is_async)


def _bind(key: Key, description: Description) -> Actor:
    return _with_future((key, None, b""), description)


def _with_future(future: tuple[Any, ...], description: Description) -> Actor:
    return Actor(rebind(*future), description)
