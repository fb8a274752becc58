"""A worker: its slots, and the control connection with its supervisor. It has no event loop."""

import contextlib
import functools
import inspect
import os
import pickle
import queue
import socket
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any

from tidemill.protocol.blobs import blob_path, read_blob
from tidemill.protocol.blocking import BlockingChannel
from tidemill.protocol.failures import serialization_failure, summarize
from tidemill.protocol.messages import FAILED, MISSING, Failure, Outcome
from tidemill.protocol.pickling import dumps
from tidemill.worker import execution, streams
from tidemill.worker.cells import CHILD, Cell
from tidemill.worker.context import Assignment, WorkerContext, current
from tidemill.worker.killing import kill_group
from tidemill.worker.slot import SlotRunner

_JOIN_SECONDS = 0.25
_LARGEST_ANSWER = 256 * 2**20


class WorkerRunner:
    def __init__(
        self, assignment: Assignment, control: socket.socket, cells: list[Cell], is_a_process: bool
    ) -> None:
        self._assignment = assignment
        self.stopping = False
        self.is_in_job = False
        self.is_evicted = False  # Its batch job has been signalled, and all its processes with it.
        self._slots: list[SlotRunner] = []
        self._control = BlockingChannel(control)
        # Not a method of ours, or the cycle would keep the cells mapped.
        self.tell_supervisor: Callable[..., None] = functools.partial(_tell, self._control)
        self.context = WorkerContext(assignment, is_a_process, self.tell_supervisor)
        self._cells = cells
        self._channels: list[BlockingChannel] = []
        self._threads: set[threading.Thread] = set()
        self._replies: dict[int, queue.SimpleQueue[Any]] = {}

    def run(self) -> None:
        """Work until the supervisor hangs up or dies."""
        current.worker = self.context
        try:
            if self._preload():
                self._open_slots()
            while messages := self._control.receive():
                for verb, number, detail in messages:
                    if verb == "reply":
                        self._replies.pop(number).put(detail)
                    elif verb == "interrupt":
                        self._slots[number].interrupt(detail)
                    else:
                        self.start_thread(functools.partial(self._call, number, detail), "call")
        except OSError as error:
            where = self._assignment.scheduler
            self.tell_supervisor("broken", f"could not connect to {where}: {summarize(error)}")
        finally:
            self._stop()

    def start_thread(self, target: Callable[[], None], name: str) -> None:
        def guarded() -> None:
            try:
                target()
            except BaseException as error:
                self.tell_supervisor("broken", f"failed in its own code: {summarize(error)}")
            finally:
                self._threads.discard(thread)

        thread = threading.Thread(target=guarded, name=f"tidemill-{name}", daemon=True)
        thread.start()
        if thread.is_alive():
            self._threads.add(thread)

    def flush_output(self) -> None:
        """Return once what has been printed is on its way to the scheduler."""
        streams.Printed.lately = False
        streams.flush()
        self._ask_supervisor("flush")

    def load_blob(self, name: str, sources: Sequence[Sequence[str]]) -> Any:
        path = blob_path(self.context.local_directory, name)
        tried = [source[0] for source in sources]
        if not os.path.exists(path) and (problem := self._ask_supervisor("fetch", name, sources)):
            our_fault, detail = problem
            if our_fault:
                raise execution.Aborted((FAILED, Failure("OSError", detail)))
            raise execution.Aborted((MISSING, name, tried, detail))
        with contextlib.ExitStack() as stack:
            try:
                file = stack.enter_context(open(path, "rb"))
            except FileNotFoundError as error:
                raise execution.Aborted((MISSING, name, tried, str(error))) from None
            return read_blob(file)

    def _ask_supervisor(self, verb: str, *details: Any) -> Any:
        answer = self._replies[threading.get_ident()] = queue.SimpleQueue()
        self.tell_supervisor(verb, threading.get_ident(), *details)
        return (False, "the worker is stopping") if self.stopping else answer.get()

    def _preload(self) -> bool:
        if sources := self._assignment.habits.preload:
            from tidemill.worker.plugins import preload

            try:
                preload(sources)
            except BaseException as error:
                self.tell_supervisor("broken", f"failed in its preload: {summarize(error)}")
                return False
        return True

    def _open_slots(self) -> None:
        info, scheduler, credentials, _, timeout, _ = self._assignment
        for index, cell in enumerate(self._cells):
            channel = BlockingChannel.connect(scheduler, credentials, timeout)
            self._channels.append(channel)
            channel.send(("slot", info._replace(pid=os.getpid()), index))
            self._slots.append(SlotRunner(self, index, channel, cell))
            self._slots[-1].start()

    def _call(self, call_id: int, pickled: bytes) -> None:
        current.worker = self.context
        outcome = self._outcome_of_call(pickled)
        for slot in list(self._slots):  # The call may have reloaded a module.
            slot.forget_unpickled()
        if streams.Printed.lately:
            self.flush_output()
        self.tell_supervisor("answer", call_id, outcome)

    def _outcome_of_call(self, pickled: bytes) -> Outcome:
        try:
            function, args, kwargs, wait = pickle.loads(pickled)
            if _takes_worker(function):
                kwargs["dask_worker"] = self.context
            value = function(*args, **kwargs)
            if inspect.iscoroutine(value) and not wait:
                self.start_thread(functools.partial(self._run_unwatched, value), "call")
                value = None
            elif inspect.iscoroutine(value):
                value = execution.run_coroutine(value)
        except BaseException as error:
            return execution.raised(error)
        try:
            if len(answer := dumps(value)) > _LARGEST_ANSWER:
                raise ValueError(f"it is over {_LARGEST_ANSWER} bytes. Return it from a task")
            return answer
        except BaseException as error:
            return (FAILED, serialization_failure("The result could not be pickled", error))

    def _run_unwatched(self, coroutine: Any) -> None:
        import logging

        current.worker = self.context
        try:
            execution.run_coroutine(coroutine)
        except Exception:
            logging.getLogger("tidemill.worker").exception("A coroutine from client.run failed")

    def _stop(self) -> None:
        self.stopping = True
        self._slots.clear()  # They refer to us, and the cycle would keep the cells mapped.
        for channel in (*self._channels, self._control):
            channel.close()
        for cell in self._cells:
            if child := cell.words[CHILD]:
                kill_group(child)
        for answer in list(self._replies.values()):
            answer.put((False, "the worker is stopping"))
        if self.context.plugins:
            from tidemill.worker.plugins import tear_down_all

            tear_down_all()
        if self.context._client is not None:
            with contextlib.suppress(TimeoutError):
                self.context._client.close(_JOIN_SECONDS)
        deadline = time.monotonic() + _JOIN_SECONDS
        for thread in list(self._threads):  # A thread in the middle of a task cannot be stopped.
            thread.join(max(0.0, deadline - time.monotonic()))


def _tell(control: BlockingChannel, *message: Any) -> None:
    with contextlib.suppress(OSError):  # The supervisor is gone, and ``run`` is about to end.
        control.send(message)


def _takes_worker(function: Any) -> bool:
    try:
        return "dask_worker" in inspect.signature(function).parameters
    except (TypeError, ValueError):
        return False
