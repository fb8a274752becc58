"""Sends what a node's workers print and log to the scheduler, within the rate."""

import asyncio
import time
from collections import deque
from collections.abc import Callable

from tidemill.model.throttle import Throttle
from tidemill.protocol.connections.node import NodePrinted, OutputEnds, OutputLeftOut
from tidemill.protocol.messages import Origin
from tidemill.protocol.wire.channel import Channel

_REPORT_SECONDS = 0.25


class Relay:
    def __init__(self, scheduler: Channel, lines_per_second: float | None) -> None:
        self._scheduler = scheduler
        self._throttle = Throttle(lines_per_second)
        self._waiting: deque[Callable[[], None]] = deque()
        self._report: asyncio.TimerHandle | None = None

    def send(self, worker: str, origin: Origin, data: bytes) -> bool:
        """False if the scheduler has gone."""
        if self._scheduler.is_behind:
            self._throttle.leave_out(data)
        elif shown := self._throttle.admit(data, time.monotonic()):
            self._scheduler.send(NodePrinted(worker, origin, shown))
        if self._throttle.left_out and self._report is None:
            self._report = asyncio.get_running_loop().call_later(_REPORT_SECONDS, self.report)
        return self._scheduler.is_open

    def once_heard(self, action: Callable[[], None]) -> None:
        """Act when the scheduler has all that was sent, or at once if it is behind or gone."""
        self.report()
        if self._scheduler.is_behind:
            action()
            return
        self._waiting.append(action)
        self._scheduler.send(OutputEnds())
        if not self._scheduler.is_open:
            self.disconnected()

    def heard(self) -> None:
        self._waiting.popleft()()

    def disconnected(self) -> None:
        while self._waiting:
            self.heard()

    def report(self) -> None:
        if self._report is not None:
            self._report.cancel()
            self._scheduler.send(OutputLeftOut(self._throttle.left_out))
            self._report, self._throttle.left_out = None, 0
