"""Leaving values with the scheduler, fetching them back, and waiting for one's turn there."""

import contextlib
import os
import pickle
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar

from tidemill.client.base import ClientBase
from tidemill.client.future import Future, load_for
from tidemill.client.session.patience import wait_patiently
from tidemill.client.session.waiting import Waiter
from tidemill.client.submission.packing import dumps_for_workers, packing
from tidemill.config.units import Duration
from tidemill.model.arguments import timeout_seconds
from tidemill.protocol.connections.coordination import Deposit, EndLoan
from tidemill.protocol.connections.questions import Barrier, Question
from tidemill.protocol.failures import restore, serialization_failure

T = TypeVar("T")

_LARGEST_DEPOSIT = 256 * 2**20


def new_token() -> str:
    return os.urandom(16).hex()


def seconds_of(timeout: Duration | None) -> float | None:
    return None if timeout == -1 else timeout_seconds(timeout)  # As with threading.Lock.


def tell(client: ClientBase, question: Question[Any]) -> None:
    """Nobody waits for the answer, and a closed client has nothing to tell."""
    with contextlib.suppress(RuntimeError):
        client._session.ask(question)


async def ask_patiently(
    client: ClientBase,
    waiter: Waiter,
    question: Question[T],
    what: str,
    is_stuck: Callable[[], Awaitable[bool]] | None = None,
) -> T:
    answer = client._ask(question)
    try:
        await wait_patiently(waiter, answer, what, is_stuck)
    finally:
        answer.cancel()
    return answer.result()


def deposit_of(client: ClientBase, value: Any, what: str) -> tuple[Deposit, list[Future]]:
    """Keep the futures until the deposit has been sent."""
    client._require_open()
    try:
        pickled, _, carried, _ = packing(dumps_for_workers, value, resolving=False)
    except Exception as error:
        raise restore(serialization_failure(f"{what} could not be pickled", error)) from error
    assert isinstance(pickled, bytes)
    if len(pickled) > _LARGEST_DEPOSIT:
        raise ValueError(f"{what} is over 256 MiB. Scatter it, and use its future instead.")
    futures = client._submitter.at_hand(carried)
    return Deposit(pickled, [future.key for future in futures]), futures


async def withdraw(
    client: ClientBase,
    waiter: Waiter,
    question_for: Callable[[str], Question[Any]],
    what: str,
    missing: Any = None,
) -> list[Any] | None:
    """The values of the deposits that a question answers with. It is given the loan's ticket."""
    ticket, was_received = new_token(), False
    try:
        deposits: Sequence[Any] | None = await ask_patiently(
            client, waiter, question_for(ticket), what
        )
        if deposits is None:
            return None
        values = [load_for(client, pickle.loads, d[0]) if d else missing for d in deposits]
        if any(each and each[1] for each in deposits):  # So that their status is known.
            await waiter.answer(client._ask(Barrier()), what)
        was_received = True
        return values
    finally:
        tell(client, EndLoan(ticket, was_received))
