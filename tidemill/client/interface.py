"""What a client's futures, executors and deadlines may ask of it, without importing it."""

import asyncio
import concurrent.futures
from collections.abc import Callable
from typing import Any, Protocol, TypeVar

from tidemill.client.session.callbacks import Callbacks
from tidemill.client.session.session import Session
from tidemill.protocol.connections.questions import Question

T = TypeVar("T")


class ClientInterface(Protocol):
    _session: Session
    _callbacks: Callbacks
    _aio: asyncio.AbstractEventLoop | None

    @property
    def asynchronous(self) -> bool: ...

    def _require_open(self) -> None: ...

    def _is_paused(self) -> bool: ...

    def _ask(self, question: Question[T]) -> concurrent.futures.Future[T]: ...

    def _reply(
        self,
        answer: concurrent.futures.Future[Any],
        asynchronous: bool | None = ...,
        convert: Callable[[Any], Any] = ...,
        timeout: Any = ...,
    ) -> Any: ...
