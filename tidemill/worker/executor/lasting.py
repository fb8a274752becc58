"""A campaign's slots, which note their runs on disk and go on when their scheduler dies."""

import contextlib
import os
import threading
import time
from collections.abc import Callable
from typing import Any

from tidemill.model.campaigns import log_name, make_log_folder
from tidemill.protocol.connections.hello import Claim, SlotHello
from tidemill.protocol.messages import (
    ATTEMPTED,
    FAILED,
    GENERATION,
    NOT_READY,
    Attempt,
    Failure,
    Outcome,
    WorkerInfo,
)
from tidemill.protocol.receipts import Receipt, ReceiptWriter
from tidemill.protocol.wire.blocking import BlockingChannel
from tidemill.protocol.wire.framing import Sendable
from tidemill.worker.executor.slot import SlotHost, SlotRunner
from tidemill.worker.shared.cells import PEAK, REVOKED, RUN, STARTED, SlotCell
from tidemill.worker.task.context import TaskThread


class LastingChannel:
    """While it has no scheduler, what is sent is dropped, and receiving waits."""

    def __init__(self, channel: BlockingChannel) -> None:
        self._channel: BlockingChannel | None = channel  # None once it is closed for good.
        self._changed = threading.Condition()

    def send(self, *messages: Sendable) -> None:
        with self._changed, contextlib.suppress(OSError):
            if self._channel is not None:
                self._channel.send(*messages)

    def receive(self) -> list[object]:
        while (channel := self._channel) is not None:
            if messages := channel.receive():
                return messages
            with self._changed:
                while self._channel is channel:
                    self._changed.wait()
        return []

    def close(self) -> None:
        self.switch_to(None, lambda: ())

    def switch_to(self, channel: BlockingChannel | None, greeting: Callable[[], Sendable]) -> None:
        """Nothing is sent between making the greeting and sending it."""
        if (old := self._channel) is not None:
            old.close()  # A thread may be stuck in sending.
        with self._changed:
            if channel is not None and self._channel is None:
                channel.close()
                return
            self._channel = channel
            self._changed.notify_all()
            if channel is not None:
                with contextlib.suppress(OSError):
                    channel.send(greeting())


class LastingSlot(SlotRunner):
    def __init__(
        self,
        host: SlotHost,
        index: int,
        channel: LastingChannel,
        cell: SlotCell,
        receipts: ReceiptWriter,
    ) -> None:
        super().__init__(host, index, channel, cell)
        self._lasting_channel, self._receipts = channel, receipts
        self._ended: dict[int, Attempt] = {}  # By run, until its outcome is final.
        self._recorded = 0

    def rejoin(self, channel: BlockingChannel, info: WorkerInfo) -> None:
        """The supervisor has barred all that the earlier scheduler sent, so no run can begin."""
        for run in list(self._waiting):  # What it waits for went with that scheduler.
            self._abandon(run, NOT_READY)
        self._lasting_channel.switch_to(
            channel, lambda: SlotHello(info, self._index, self._claim())
        )

    def _claim(self) -> Claim | None:
        """If there is none, the receipts have every outcome. If there is, it is yet to be sent."""
        run, started, (granted, grant) = self.words[RUN], self.words[STARTED], self.caller.granted
        is_over = run in (0, self._recorded)
        self._receipts.flush()
        if is_over:
            return None
        age = (time.monotonic_ns() - started) / 1e9 if started else 0.0
        return Claim(run, *self.labels.get(run, (0, 0)), age, grant if granted == run else None)

    def _task_runner(self) -> Callable[..., tuple[float, Outcome]]:
        return self._attempt

    def _attempt(self, me: TaskThread, run: int, *call: Any) -> tuple[float, Outcome]:
        task, number = self.labels.get(run, (0, 0))
        if not task or call[2] is NOT_READY:
            return self.caller.run(me, run, *call)
        worker, attempt = self._host.context, Attempt(task, number, time.time())
        self._receipts.add(Receipt(run, attempt, None))
        me.exit_status, me.logs, self.words[PEAK], uses = None, [None, None], 0, worker._client_uses
        seconds, outcome = self.caller.run(me, run, *call)
        if uses != worker._client_uses and self._has_lost_scheduler(run):
            outcome = NOT_READY  # Its subtasks were cancelled, whatever it has made of that.
        elif not isinstance(outcome, bytes) and outcome[0] == FAILED and me.exit_status is None:
            me.logs[1] = me.logs[1] or self._log_traceback(attempt, Failure(*outcome[1]))
        facts = (time.time(), me.exit_status, self.words[PEAK] or None)
        self._ended[run] = Attempt(*attempt[:3], *facts, *me.logs)
        return seconds, outcome

    def _has_lost_scheduler(self, run: int) -> bool:
        client = self._host.context._client
        is_revoked = self.words[REVOKED] >= run | (GENERATION - 1)
        return is_revoked or (client is not None and client._session.was_lost)

    def _log_traceback(self, attempt: Attempt, failure: Failure) -> str | None:
        name = log_name(attempt.task, attempt.number, 1)
        path = os.path.join(self._host.context._campaign, name)
        with contextlib.suppress(OSError):
            make_log_folder(path)
            with open(path, "a", errors="backslashreplace") as log:
                log.write(failure.traceback or f"{failure.message}\n")
            return name
        return None

    def _record(self, run: int, seconds: float, outcome: Outcome) -> None:
        outcome = self._with_receipt(run, outcome)
        self._recorded = run
        super()._record(run, seconds, outcome)

    def _report_outside(self, run: int, seconds: float, outcome: Outcome) -> TaskThread | None:
        outcome = outcome if run in self._waiting else NOT_READY
        return super()._report_outside(run, seconds, self._with_receipt(run, outcome))

    def _with_receipt(self, run: int, outcome: Outcome) -> Outcome:
        if (attempt := self._ended.pop(run, None)) is None:
            return outcome
        self._receipts.add(Receipt(run, attempt, outcome))
        return (ATTEMPTED, attempt, outcome)
