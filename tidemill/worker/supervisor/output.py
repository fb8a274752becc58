"""What a worker's process prints: passed on as it comes, and its end kept for a post-mortem."""

import asyncio
import contextlib
import os
from collections.abc import Callable

_TAIL_BYTES = 4000
_READ_BYTES = 2**16
_LAST_READS = 32


class OutputPipes:
    def __init__(self, take: Callable[[int, bytes], bool]) -> None:
        """``take`` is offered each piece. What it does not keep goes to our own streams."""
        self._take = take
        self._loop = asyncio.get_running_loop()
        self._tail = b""
        self._pipes: dict[int, int] = {}  # Our end of each, and where it leads.
        self.their_ends: list[int] = []
        for stream in (1, 2):
            ours, theirs = os.pipe()
            os.set_blocking(ours, False)
            self._pipes[ours] = stream
            self.their_ends.append(theirs)
            self._loop.add_reader(ours, self._pass_on, ours)

    def handed_over(self) -> None:
        while self.their_ends:
            os.close(self.their_ends.pop())

    def catch_up(self) -> None:
        for pipe in list(self._pipes):
            for _ in range(_LAST_READS):
                if pipe not in self._pipes or not self._pass_on(pipe):
                    break

    def close(self) -> str:
        self.catch_up()
        for pipe in list(self._pipes):
            self._drop(pipe)
        return self._tail.decode(errors="replace")

    def _pass_on(self, pipe: int) -> bool:
        try:
            data = os.read(pipe, _READ_BYTES)
        except BlockingIOError:
            return False
        if not data:
            self._drop(pipe)
            return False
        self._tail = (self._tail + data)[-_TAIL_BYTES:]
        if self._take(self._pipes[pipe], data):
            return True
        with contextlib.suppress(OSError):  # A task must not fail because nobody reads.
            while data:
                data = data[os.write(self._pipes[pipe], data) :]
        return True

    def _drop(self, pipe: int) -> None:
        if self._pipes.pop(pipe, None):
            self._loop.remove_reader(pipe)
            os.close(pipe)
