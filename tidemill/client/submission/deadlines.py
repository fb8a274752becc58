"""``with client.deadline(...)``: marks the tasks that are submitted inside."""

from __future__ import annotations

import contextvars
import math
import os
import time
from datetime import datetime
from typing import Any, Self

from tidemill.client.interface import ClientInterface
from tidemill.client.session.outbox import Header
from tidemill.client.session.session import Session
from tidemill.config.units import parse_duration
from tidemill.model.resources import DEADLINE
from tidemill.model.wording import Explanation
from tidemill.protocol.connections.client import SetDeadline
from tidemill.protocol.connections.questions import ExplainDeadline

_LONGEST_SECONDS = 366 * 86400
_NO_OPTIONS = (0.0, 0, False, (), (), False)
_entered = contextvars.ContextVar[tuple["Deadline", ...]]("deadlines", default=())


class Deadline:
    """A time by which the tasks that are submitted in its ``with`` block should be done.

    ``Client.deadline`` returns one. It covers what the thread or coroutine that entered it
    submits, and you can enter it again to add more work. Of nested deadlines, the nearest counts.
    """

    def __init__(self, client: ClientInterface, when: Any) -> None:
        now = time.time()
        seconds = when.timestamp() - now if isinstance(when, datetime) else parse_duration(when)
        if not -math.inf < seconds <= _LONGEST_SECONDS:
            raise ValueError(f"A deadline is at most a year away, and {when!r} is not.")
        client._require_open()
        self._client, self._ends = client, now + seconds
        self._due = time.monotonic() + seconds  # The wall clock may be set between two deadlines.
        self._id = float(int.from_bytes(os.urandom(6)) + 1)
        client._session.outbox.send(SetDeadline(self._id, seconds))
        client._session.has_deadlines = True

    def explain(self) -> Any:
        """Say in plain sentences what the plan is, and what the work has cost so far.

        Returns
        -------
        str
            The explanation. With an asynchronous client, await it.
        """
        client = self._client
        return client._reply(client._ask(ExplainDeadline(self._id)), None, Explanation)

    def __enter__(self) -> Self:
        _entered.set((*_entered.get(), self))
        return self

    def __exit__(self, *_: object) -> None:
        _entered.set(_entered.get()[:-1])

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, *_: object) -> None:
        self.__exit__()

    def __repr__(self) -> str:
        return f"<Deadline {datetime.fromtimestamp(self._ends):%Y-%m-%d %H:%M:%S}>"


def deadline_in_force(session: Session) -> float:
    """Its number, or zero."""
    ours = [each for each in _entered.get() if each._client._session is session]
    return min(ours, key=lambda each: each._due)._id if ours else 0.0


def with_deadline(header: Header, deadline: float) -> Header:
    priority, retries, is_program, needs, *where = header.options or _NO_OPTIONS
    needs = tuple(sorted([*needs, (DEADLINE, deadline)]))
    return header._replace(options=(priority, retries, is_program, needs, *where))
