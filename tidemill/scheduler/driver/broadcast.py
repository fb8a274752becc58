"""Passes what tasks print on to the users' clients, within one rate for the whole cluster."""

import asyncio
import itertools
import time
from collections.abc import Callable

from tidemill.model.throttle import Throttle
from tidemill.model.wording import counted
from tidemill.protocol.connections.client import TasksPrinted
from tidemill.protocol.messages import Origin
from tidemill.protocol.wire.channel import Channel
from tidemill.runtime.printing import show

_REPORT_SECONDS = 5.0


class Broadcast:
    def __init__(self, lines_per_second: float | None, notify: Callable[[str], None]) -> None:
        self.audience: dict[Channel, None] = {}
        self._throttle = Throttle(lines_per_second)
        self._notify = notify
        self._serials = itertools.count(1)
        self._quiet: asyncio.TimerHandle | None = None

    def send(self, origin: Origin, data: bytes, *, is_local: bool) -> None:
        if shown := self._throttle.admit(data, time.monotonic()):
            message = TasksPrinted(next(self._serials), origin, shown)
            for channel in self.audience:
                if channel.is_behind:
                    self._throttle.leave_out(shown)
                else:
                    channel.send(message)
            if is_local and not self.audience:  # A local worker has no log of its own.
                show(origin, shown)
        self.note_left_out(0)

    def note_left_out(self, lines: int) -> None:
        self._throttle.left_out += lines
        if self._quiet is None:
            self._report()

    def close(self) -> None:
        if self._quiet is not None:
            self._quiet.cancel()

    def _report(self) -> None:
        self._quiet = None
        if lines := self._throttle.left_out:
            self._throttle.left_out = 0
            self._quiet = asyncio.get_running_loop().call_later(_REPORT_SECONDS, self._report)
            self._notify(
                f"Tasks print faster than can be shown: left out {counted(lines, 'line')}. "
                "Write to a file, or raise the setting worker.output-rate."
            )
