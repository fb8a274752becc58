"""What a client knows of each key that it holds a future for."""

import threading
from collections.abc import Iterable
from typing import Final, Protocol

from tidemill.model.keys import Key
from tidemill.protocol.messages import CANCELLED, FAILED, HELD, PENDING, STORED, Outcome

# One lock for all clients, because one wait may span the futures of several.
LOCK: Final = threading.RLock()

IS_PENDING: Final = "pending"
IS_FINISHED: Final = "finished"
IS_ERROR: Final = "error"
IS_CANCELLED: Final = "cancelled"
_STATUS = {
    STORED: IS_FINISHED,
    HELD: IS_FINISHED,
    FAILED: IS_ERROR,
    CANCELLED: IS_CANCELLED,
    PENDING: IS_PENDING,
}


class Watcher(Protocol):
    def notify(self, state: "FutureState") -> None:
        """Called once, under the lock, when the state is no longer pending. Must not block."""


class FutureState:
    """The state that all futures of one key share. Change it only under the lock."""

    __slots__ = ("batch", "key", "origin", "outcome", "references", "status", "watchers")

    def __init__(self, key: Key, batch: int) -> None:
        self.key = key
        # News from before this batch is about an earlier task that had the same key.
        self.batch = batch
        self.status: str = IS_PENDING
        self.outcome: Outcome = b""
        # For a key that the user chose: what it stands for, since the name may be used again.
        self.origin = b""
        self.references = 0
        self.watchers: tuple[Watcher, ...] = ()

    def settle(self, outcome: Outcome) -> None:
        self.outcome = outcome
        self.status = IS_FINISHED if isinstance(outcome, bytes) else _STATUS[outcome[0]]
        if self.watchers and self.status is not IS_PENDING:
            watchers, self.watchers = self.watchers, ()
            for watcher in watchers:
                watcher.notify(self)

    @property
    def has_no_value(self) -> bool:
        """Whether it is done, and reading it will raise."""
        return type(self.outcome) is not bytes and self.outcome[0] in (FAILED, CANCELLED, HELD)

    def watch(self, watcher: Watcher) -> None:
        if self.status is IS_PENDING:
            self.watchers += (watcher,)
        else:
            watcher.notify(self)


def unwatch(states: Iterable[FutureState], watcher: Watcher) -> None:
    for state in states:
        if state.watchers:
            with LOCK:
                state.watchers = tuple(each for each in state.watchers if each is not watcher)
