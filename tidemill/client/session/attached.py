"""A conversation with a campaign, which goes on when its connection drops or its scheduler dies."""

import asyncio
import concurrent.futures
import contextlib
import logging
import os
import time
from typing import Any

from tidemill.campaign.folder import Folder
from tidemill.client.provenance.snapshots import Snapshots
from tidemill.client.session.lasting_outbox import LastingOutbox
from tidemill.client.session.outbox import CALLS_PER_TURN
from tidemill.client.session.session import SCHEDULER_CLOSED, Session
from tidemill.client.session.states import LOCK
from tidemill.config.units import format_duration
from tidemill.model.campaigns import SNAPSHOTS
from tidemill.protocol.connections import campaign, questions
from tidemill.protocol.connections.client import Ask, Attach, Attached, Saved, StartBatch, Want
from tidemill.protocol.connections.hello import ClientHello
from tidemill.protocol.connections.questions import Question
from tidemill.protocol.wire.channel import Channel
from tidemill.protocol.wire.handshake import Credentials
from tidemill.protocol.wire.rendezvous import Rendezvous
from tidemill.runtime.printing import show

# Asked twice, these would do twice what was meant once.
_ONLY_ONCE = (
    *(questions.RunOnWorkers, questions.RunOnScheduler, questions.Restart),
    *(questions.RestartWorkers, questions.RetireWorkers, questions.Shutdown),
)
_QUIET_SECONDS = 2.0
_LOOK_SECONDS = 0.25


class AttachedSession(Session):
    _outbox_class = LastingOutbox
    outbox: LastingOutbox

    def __init__(
        self, temporary_directory: str | None, folder: Folder, keeps: bool, silence: float
    ) -> None:
        super().__init__(temporary_directory)
        self.folder, self.keeps, self._silence = folder, keeps, silence
        self.rendezvous = Rendezvous("", folder.connection_file)
        self.snapshot = Snapshots(folder.path / SNAPSHOTS).latest
        self._id = os.urandom(12)
        self._questions: dict[int, Question[Any]] = {}
        self._lost_at: float | None = None

    async def open(self, channel: Channel, address: str, credentials: Credentials) -> None:
        channel.send(Attach(self._id))
        await super().open(channel, address, credentials)

    async def until_saved(self, patience: float) -> None:
        """Raises unless all that was submitted is saved. ``patience`` is for a lost scheduler."""
        if self.ended or not self.is_open:
            return
        began, saved = time.monotonic(), asyncio.wrap_future(self.ask(campaign.AwaitSaved()))
        try:
            while not (await asyncio.wait([saved], timeout=_LOOK_SECONDS))[0]:
                if self._lost_at is not None and not self.outbox.has_unsaved:
                    return
                if (
                    self._lost_at is not None
                    and time.monotonic() > max(began, self._lost_at) + patience
                ):
                    raise ConnectionError(
                        f"The latest tasks are not saved, since the scheduler has gone. "
                        f"{self.folder.how_to_start} Then submit them again."
                    )
            if self.outbox.has_unsaved:
                saved.result()
        finally:
            if not saved.cancel():
                saved.exception()

    def disconnected(self) -> None:
        if self.ended or not self.is_open or self._disconnect_reason == SCHEDULER_CLOSED:
            super().disconnected()
            return
        self.outbox.pause()
        self._lost_at = self._lost_at or time.monotonic()
        self.background.spawn(self._reconnect(self._lost_at))

    async def _reconnect(self, lost_at: float) -> None:
        patience, has_spoken = self.folder.patience(), False

        def may_wait() -> bool:
            nonlocal has_spoken
            if not has_spoken and time.monotonic() > lost_at + _QUIET_SECONDS:
                has_spoken = True
                _say(
                    f"The scheduler of {self.folder} has gone, and is awaited for "
                    f"{format_duration(patience)}. {self.folder.how_to_start}"
                )
            return time.monotonic() < lost_at + patience

        if (channel := await self.rendezvous.keep_trying(may_wait)) is None:
            self.end(f"the scheduler of {self.folder} did not come back. Attach again once it has")
            return
        if has_spoken:
            _say(f"The scheduler of {self.folder} is back.")
        self._channel, self.address = channel, self.rendezvous.address
        channel.end_when_cut(self._silence)
        channel.send(ClientHello(), Attach(self._id))
        channel.attach(self)

    def _note_question(
        self, request: int, question: Question[Any], answer: concurrent.futures.Future[Any]
    ) -> None:
        self._questions[request] = question
        answer.add_done_callback(lambda _: self._questions.pop(request, None))

    def _hear_of_journal(self, message: Attached | Saved) -> None:
        if isinstance(message, Saved):
            self.outbox.saved(message.mark)
        elif self._lost_at is not None:
            self._lost_at = None
            self._carry_on(message.mark)

    def _carry_on(self, mark: int) -> None:
        outbox, channel = self.outbox, self._channel
        assert channel is not None
        with LOCK:
            outbox.rewind(mark)
            coming = set(outbox.keys_in_line())
            # A small result is here already, and stays good even if the scheduler has lost it.
            held = [
                key
                for key, state in self.states.items()
                if key not in coming and not (state.outcome and isinstance(state.outcome, bytes))
            ]
            for request in sorted(self._requests.keys() - outbox.requests_in_line()):
                self._ask_again(request)
            wants = [
                Want(held[n : n + CALLS_PER_TURN]) for n in range(0, len(held), CALLS_PER_TURN)
            ]
            self._sources_told, self._levels = 0, {}
            outbox.resume(channel, [StartBatch(self._batch), *wants])

    def _ask_again(self, request: int) -> None:
        question = self._questions[request]
        is_known = (
            question[0] in questions.QUESTIONS.classes or question[0] in campaign.CAMPAIGN.classes
        )
        if is_known and not isinstance(question, _ONLY_ONCE):
            self.outbox.send(Ask(request, question))
            return
        error = ConnectionError("The scheduler did not answer: the connection with it was lost.")
        with contextlib.suppress(concurrent.futures.InvalidStateError):
            self._requests.pop(request).set_exception(error)


def _say(text: str) -> None:
    show(("tidemill.client", logging.WARNING), text.encode(errors="replace"))
