"""What all of a client's methods need: its connection, and a way to ask the scheduler."""

from __future__ import annotations

import concurrent.futures
from collections.abc import (
    Callable,
)
from typing import Any

from tidemill.client.connection import Connection
from tidemill.client.hints import T
from tidemill.client.session.callbacks import Callbacks
from tidemill.client.session.session import Session
from tidemill.client.session.waiting import Waiter
from tidemill.client.submission.submitter import Submitter
from tidemill.cluster.base import Cluster
from tidemill.config.units import Duration
from tidemill.protocol.connections.questions import (
    Question,
)
from tidemill.runtime.service import Service


class ClientBase(Service):
    _callbacks: Callbacks
    _connection: Connection
    _session: Session
    _submitter: Submitter

    @property
    def _cluster(self) -> Cluster | None:
        return self._connection.cluster

    def _require_open(self) -> None:
        self._session.check_not_ended()
        self._ensure_started()

    def _waiter(self, asynchronous: bool | None, timeout: Duration | None = None) -> Waiter:
        return Waiter(bool(asynchronous) or self.asynchronous, timeout)

    def _ask(self, question: Question[T]) -> concurrent.futures.Future[T]:
        self._require_open()
        return self._session.ask(question)

    def _reply(
        self,
        answer: concurrent.futures.Future[Any],
        asynchronous: bool | None = None,
        convert: Callable[[Any], Any] = lambda reply: reply,
        timeout: Duration | None = None,
        what: str = "the scheduler",
    ) -> Any:
        waiter = self._waiter(asynchronous, timeout)

        async def converted() -> Any:
            return convert(await waiter.answer(answer, what))

        return waiter.run(converted())
