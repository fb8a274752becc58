"""Answers one client's questions about locks, shared values, events and actors."""

import asyncio
from collections.abc import Sequence
from typing import Any, assert_never

from tidemill.model.errors import Refused
from tidemill.model.keys import Key
from tidemill.protocol.connections import coordination as asks
from tidemill.protocol.connections.coordination import CoordinationQuestion, Deposit
from tidemill.protocol.messages import Outcome
from tidemill.protocol.wire.channel import Channel
from tidemill.scheduler.core.actors import ActorCall
from tidemill.scheduler.core.coordination.deposits import Loan
from tidemill.scheduler.core.coordination.leases import Request
from tidemill.scheduler.core.entities import ClientState
from tidemill.scheduler.driver.driver import SchedulerDriver
from tidemill.scheduler.driver.lines import answer_within


class CoordinationHandler:
    def __init__(self, driver: SchedulerDriver, channel: Channel, client: ClientState) -> None:
        self._driver = driver
        self._channel = channel
        self._client = client
        self._shared = driver.shared
        self._deposits = driver.shared.deposits
        self._loans: dict[str, Loan] = {}

    def close(self) -> None:
        self._shared.leases.drop_client(self._client)
        self._driver.topics.drop(self._channel)
        for ticket in reversed(list(self._loans)):
            self._end_loan(ticket, was_received=False)

    def answer_to(self, question: CoordinationQuestion) -> object:
        """The answer, or a future of it."""
        driver, shared = self._driver, self._shared
        deposits, lines = shared.deposits, shared.lines
        match question:
            case asks.AskActor():
                return self._ask_actor(question)
            case asks.CarryInAnswer(call, keys):
                if worker := driver.state.roster.workers.get(self._client.worker):
                    driver.state.actors.carry(worker, call, keys)
            case asks.EndLoan(ticket, was_received):
                self._end_loan(ticket, was_received)
            case asks.AcquireLeases():
                return self._acquire(question)
            case asks.ReleaseLeases(token):
                shared.leases.drop(token)
            case asks.IsStuck(token):
                return self._is_stuck(token)
            case asks.CountLeases(name):
                return shared.leases.count(name)
            case asks.OpenSemaphore(name, limit):
                shared.leases.open(name, limit)
            case asks.CloseSemaphore(name):
                return shared.leases.close(name)
            case asks.SetFlag(name, is_set):
                (shared.flags.add if is_set else shared.flags.discard)(name)
                lines.advance(("flag", name))
            case asks.AwaitFlag(name, seconds):
                if name in shared.flags or seconds == 0:
                    return name in shared.flags
                flags = shared.flags
                return lines.join(("flag", name), lambda: name in flags or None, seconds, False)
            case asks.SetVariable(name, deposit):
                deposits.set_variable(name, deposit)
                lines.advance(("variable", name))
            case asks.GetVariable(ticket, name, seconds):
                line = ("variable", name)
                answer = lines.join(line, lambda: self._lend_variable(ticket, name), seconds, None)
                lines.advance(line)
                return answer
            case asks.UseQueue(name, capacity, opens):
                deposits.use_queue(name, capacity, opens)
                self._advance_queue(name)
            case asks.PutInQueue():
                return self._put(question)
            case asks.TakeFromQueue():
                return self._take(question)
            case asks.CountQueue(name):
                return len(deposits.queues[name].items) if name in deposits.queues else 0
            case asks.Publish(names, published, override):
                deposits.publish(names, published, override)
            case asks.Unpublish(names):
                deposits.unpublish(names)
            case asks.ListDatasets():
                return list(deposits.datasets)
            case asks.GetDatasets(ticket, names):
                found = list(map(deposits.datasets.get, names))
                self._lend(ticket, deposits.lend_copies([each for each in found if each]))
                return [each and each.deposit for each in found]
            case asks.SetMetadata(path, tree):
                shared.metadata.set(path, tree)
            case asks.GetMetadata(path):
                return shared.metadata.get(path)
            case asks.LogEvent(topics, packed):
                driver.topics.log(topics, packed)
            case asks.GetEvents(topic):
                every = driver.topics.events.items()
                return {each: list(log) for each, log in every if topic in (None, each)}
            case asks.Subscribe(topic, is_wanted):
                driver.topics.subscribe(self._channel, topic, is_wanted)
            case _:
                assert_never(question)
        return None

    def _acquire(self, question: asks.AcquireLeases) -> asyncio.Future[Any]:
        token, names, needed, limit, seconds, run = question[1:]
        leases, answer = self._shared.leases, answer_within(seconds, False)

        def conclude(is_granted: bool) -> None:
            if is_granted and not answer.done():
                answer.set_result(True)
            elif not answer.done():
                text = f"Semaphore {names[0]!r} was closed during the wait for it."
                answer.set_exception(Refused(RuntimeError, text))

        def withdraw_unless_granted(_: object) -> None:
            if answer.cancelled() or answer.exception() or not answer.result():
                leases.drop(token)

        answer.add_done_callback(withdraw_unless_granted)
        leases.ask(Request(self._client, token, names, needed, limit, run, conclude))
        return answer

    def _is_stuck(self, token: str) -> bool:
        """A holder that is a task at work will let go by itself. Any other may wait for a task."""
        leases, workers = self._shared.leases, self._driver.state.roster.workers
        request = leases.requests.get(token)
        if request is None or request.held is not None:
            return False
        return not any(
            holder.run in slot.runs
            for holder in leases.holders_before(request)
            if holder.client.worker in workers
            for slot in workers[holder.client.worker].slots
        )

    def _lend(self, ticket: str, loan: Loan | None) -> list[Deposit] | None:
        if loan is None:
            return None
        self._loans[ticket] = loan
        return [each.deposit for each in loan.items]

    def _end_loan(self, ticket: str, was_received: bool) -> None:
        if loan := self._loans.pop(ticket, None):
            self._deposits.end_loan(loan, was_received)
            if loan.queue is not None:
                self._advance_queue(loan.queue)

    def _lend_variable(self, ticket: str, name: Key) -> list[Deposit] | None:
        kept = self._deposits.variables.get(name)
        return self._lend(ticket, kept and self._deposits.lend_copies([kept]))

    def _put(self, question: asks.PutInQueue) -> asyncio.Future[Any]:
        deposits, name = self._deposits, question.name
        kept, line = deposits.keep(question.deposit), ("put", name)

        def let_go_unless_put(answer: asyncio.Future[Any]) -> None:
            if answer.cancelled() or not answer.result():
                deposits.let_go(kept)

        answer = self._shared.lines.join(
            line, lambda: deposits.put(name, kept) or None, question.seconds, False
        )
        answer.add_done_callback(let_go_unless_put)
        self._advance_queue(name)
        return answer

    def _take(self, question: asks.TakeFromQueue) -> object:
        ticket, name, count, seconds = question[1:]

        def attempt() -> list[Deposit] | None:
            return self._lend(ticket, self._deposits.take(name, count))

        lines = self._shared.lines
        if count is None:
            answer: object = attempt()
        else:
            answer = waiting = lines.join(("take", name), attempt, seconds, None)
            waiting.add_done_callback(lambda _: self._advance_queue(name))
        self._advance_queue(name)
        return answer

    def _advance_queue(self, name: Key) -> None:
        lines = self._shared.lines
        if queue := self._deposits.queues.get(name):
            queue.awaited = 0  # Whoever is first in line now says so again.
        while lines.advance(("take", name)) | lines.advance(("put", name)):
            pass

    def _ask_actor(self, question: asks.AskActor) -> asyncio.Future[Any]:
        answer, carried = answer_within(None, None), list[Key]()

        def conclude(outcome: Outcome) -> None:
            if not answer.done():
                answer.set_result((outcome, carried))

        def carry(keys: Sequence[Key]) -> None:
            if not answer.done():
                carried.extend(keys)
                self._lend(question.ticket, Loan([self._deposits.keep(Deposit(b"", keys))], None))

        caller = self._client.worker
        call = ActorCall(question.pickled, question.is_prompt, caller, conclude, carry)
        self._driver.state.actors.call(question.key, call)
        return answer
