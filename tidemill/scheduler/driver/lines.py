"""Requests that wait for their turn at a flag, a variable or a queue, for a limited time."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any

_Answer = asyncio.Future[Any]


class Lines:
    def __init__(self) -> None:
        self._lines: dict[Hashable, OrderedDict[_Answer, Callable[[], Any]]] = {}

    def join(
        self, line: Hashable, attempt: Callable[[], Any], seconds: float | None, too_late: Any
    ) -> _Answer:
        """``attempt`` returns the answer, or None if it has to wait."""
        answer = answer_within(seconds, too_late)
        self._lines.setdefault(line, OrderedDict())[answer] = attempt
        answer.add_done_callback(lambda _: self._leave(line, answer))
        return answer

    def advance(self, line: Hashable) -> bool:
        """Serve its requests in order, until one has to wait. True if any was served."""
        waiting, has_served = self._lines.get(line), False
        while waiting:
            answer, attempt = next(iter(waiting.items()))
            if not answer.done():
                if (result := attempt()) is None:
                    return has_served
                answer.set_result(result)
                has_served = True
            del waiting[answer]
        self._lines.pop(line, None)
        return has_served

    def _leave(self, line: Hashable, answer: _Answer) -> None:
        if line in self._lines and self._lines[line].pop(answer, None) is not None:
            self.advance(line)


def answer_within(seconds: float | None, too_late: Any) -> _Answer:
    loop = asyncio.get_running_loop()
    answer = loop.create_future()

    def give_up() -> None:
        if not answer.done():
            answer.set_result(too_late)

    if seconds is not None:
        timer = loop.call_later(seconds, give_up)
        answer.add_done_callback(lambda _: timer.cancel())
    return answer
