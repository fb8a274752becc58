"""Feeds the provisioner its events and the time, and carries out its instructions."""

import asyncio
import contextlib
import functools
import logging
import math
import time
from collections import deque
from collections.abc import Awaitable, Callable
from typing import TypeVar

from tidemill.adaptive.limits.budget import Spending
from tidemill.cluster.backends.calls import BackendCalls
from tidemill.cluster.backends.interface import JobRequest
from tidemill.cluster.core.events import (
    BackendInstruction,
    Cancelled,
    Event,
    Instruction,
    LogRead,
    Polled,
    ReadLog,
    Refresh,
    Started,
    Submitted,
    Tick,
    WakeControllers,
)
from tidemill.cluster.core.job_table import Cancel, Poll, Submit
from tidemill.cluster.core.provisioner import Provisioner
from tidemill.runtime.background import Background
from tidemill.scheduler.live_port import LivePort
from tidemill.scheduler.port import Command, DemandChanged, Notify

logger = logging.getLogger("tidemill.cluster")
T = TypeVar("T")

_CLOSE_SECONDS = 120.0
_CLOSE_RETRY_SECONDS = 2.0


class ProvisionerDriver:
    """Until it is started, it only passes events on. All calls are made on the cluster's loop."""

    def __init__(self, provisioner: Provisioner) -> None:
        self.provisioner = provisioner
        self.controller_reason = ""  # Set while a controller's decision goes through its hooks.
        # Told whether a job is about to be submitted. If it raises, that job is not.
        self.on_change: Callable[[bool], None] | None = None
        self._port: LivePort | None = None
        self._events: deque[Event] = deque()
        self._is_handling = False
        self._timer: asyncio.Handle | None = None
        self._armed_for = math.inf
        self._is_due, self._has_ticked = asyncio.Event(), asyncio.Event()
        self._last_took = 0.0
        self._submitting: asyncio.Task[None] | None = None

    def start(
        self,
        port: LivePort,
        backend: BackendCalls,
        prepare: Callable[[Submit], JobRequest],
        wake_controllers: Callable[[], None],
    ) -> None:
        self._port, self._backend, self._prepare = port, backend, prepare
        self._wake_controllers, self._loop = wake_controllers, asyncio.get_running_loop()
        # The job table waits for word of each instruction, so it is stuck if one ends without.
        self._background = Background(logger, port.break_down)
        self._background.repeat(self._tick_when_due, port.break_down)
        port.subscribe(self.handle)
        self.handle(Started(time.time()))

    def handle(self, event: Event) -> None:
        self._events.append(event)
        if self._is_handling:  # Carrying out an instruction has caused it.
            return
        self._is_handling = True
        try:
            while self._events:
                next_event = self._events.popleft()
                instructions = self.provisioner.handle(next_event, time.monotonic())
                if self.on_change is not None and not isinstance(next_event, DemandChanged):
                    self.on_change(False)
                if instructions:
                    self._carry_out(instructions)
        finally:
            self._is_handling = False
            # Demand is frequent, and changes no regular tick.
            is_demand = isinstance(event, DemandChanged)
            self._arm(self.provisioner.due_at if is_demand else self.provisioner.next_tick)

    def spending(self) -> Spending:
        return self.provisioner.jobs.spending(time.monotonic())

    async def until_settled(self) -> None:
        """Or until a pool has broken down, or the cluster closes."""
        self.handle(Refresh())
        while self._is_running and not (self.provisioner.is_settled or self.provisioner.is_stuck):
            self._has_ticked.clear()
            await self._has_ticked.wait()

    async def close(self) -> None:
        """Leave no job, not even one whose submission is still on its way."""
        port, self._port, table = self._port, None, self.provisioner.table
        if port is None:
            return
        self._has_ticked.set()
        if self._timer is not None:
            self._timer.cancel()
        if self._submitting is not None:
            await asyncio.wait([self._submitting])
        await self._background.close()
        ids = sorted({job.id for job in table.jobs.values() if job.id} | table.strays)
        deadline = time.monotonic() + _CLOSE_SECONDS
        while error := await _outcome(self._sweep(ids)):
            if time.monotonic() > deadline:
                logger.error("Cancel these jobs by hand: %s. %s", " ".join(ids), error)
                break
            port.obey([Notify(f"Still trying to cancel the cluster's jobs: {error}")])
            await asyncio.sleep(_CLOSE_RETRY_SECONDS)
        table.cancelled(ids, True, time.monotonic())
        table.jobs.clear()

    @property
    def _is_running(self) -> bool:
        return self._port is not None and not self._port.is_closing

    def _arm(self, when: float) -> None:
        if when < self._armed_for and self._is_running:
            if self._timer is not None:
                self._timer.cancel()
            loop, delay = self._loop, when - time.monotonic()
            wake = self._is_due.set
            self._timer = loop.call_later(delay, wake) if delay > 0 else loop.call_soon(wake)
            self._armed_for = when

    async def _tick_when_due(self) -> None:
        self._arm(self.provisioner.next_tick)
        await self._is_due.wait()
        self._is_due.clear()
        self._armed_for, began = math.inf, time.thread_time()
        try:
            self.handle(Tick(time.time(), self._last_took))
        finally:
            self._last_took = time.thread_time() - began
            self._has_ticked.set()

    def _carry_out(self, instructions: list[Instruction]) -> None:
        if self._port is None or self._port.is_closing:
            return
        commands: list[Command] = []
        for instruction in instructions:
            if isinstance(instruction, BackendInstruction):
                task = self._background.spawn(self._ask_backend(instruction))
                self._submitting = task if isinstance(instruction, Submit) else self._submitting
            elif isinstance(instruction, WakeControllers):
                self._wake_controllers()
            else:
                commands.append(instruction)
        if commands:
            self._port.obey(commands)

    async def _ask_backend(self, instruction: BackendInstruction) -> None:
        backend = self._backend
        match instruction:
            case Submit():
                self.handle(Submitted(instruction, await _outcome(self._submit(instruction))))
            case Poll(expected=expected):
                self.handle(Polled(instruction, await _outcome(backend.poll(expected))))
            case Cancel(ids):
                self.handle(Cancelled(ids, await _outcome(backend.cancel(ids))))
            case ReadLog(job):
                text = None
                with contextlib.suppress(Exception):
                    text = await backend.log(str(job.id))
                self.handle(LogRead(job, text))

    async def _submit(self, submission: Submit) -> list[str]:
        if self.on_change is not None:
            self.on_change(True)
        return await self._backend.submit(functools.partial(self._prepare, submission))

    async def _sweep(self, ids: list[str]) -> None:
        if ids:
            await self._backend.cancel(ids)
        table = self.provisioner.table
        if table.may_have_strays and (unknown := await self._backend.cancel_all_of(table.folder)):
            text = "A submission got no answer. Cancel its job by hand, if it is one of: %s"
            logger.warning(text, " ".join(unknown))


async def _outcome(call: Awaitable[T]) -> T | Exception:
    try:
        return await call
    except Exception as error:
        return error
