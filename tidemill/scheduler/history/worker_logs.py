"""The end of what each worker has printed, logged and been through. No I/O and no clock."""

import itertools
import logging
from collections import deque
from typing import Any

from tidemill.protocol.messages import Origin
from tidemill.scheduler.core.entities import WorkerState

_MOST_CHARACTERS, _FOR_AN_ENTRY = 64_000, 100
_MOST_DEPARTED = 200
_LEVELS_OF_STREAMS = {1: logging.INFO, 2: logging.WARNING}


class _Log:
    def __init__(self, worker: WorkerState) -> None:
        self.aliases = worker.aliases
        self.entries: deque[tuple[int, str]] = deque()
        self.size = 0
        self.open_stream = 0  # The one whose last line has not ended, if that is the last entry.


class WorkerLogs:
    def __init__(self) -> None:
        self._live: dict[str, _Log] = {}
        self._departed: dict[str, _Log] = {}

    def join(self, worker: WorkerState) -> None:
        self._live[worker.address] = _Log(worker)

    def leave(self, worker: WorkerState) -> None:
        self._departed[worker.address] = self._live.pop(worker.address, _Log(worker))
        if len(self._departed) > _MOST_DEPARTED:
            del self._departed[next(iter(self._departed))]

    def add(self, address: str, level: int, text: str) -> None:
        if log := self._live.get(address) or self._departed.get(address):
            text, log.open_stream = text[-_MOST_CHARACTERS // 2 :], 0
            log.entries.append((level, text))
            log.size += len(text) + _FOR_AN_ENTRY
            while log.size > _MOST_CHARACTERS:
                log.size -= len(log.entries.popleft()[1]) + _FOR_AN_ENTRY

    def add_output(self, address: str, origin: Origin, data: bytes) -> None:
        text = data.decode(errors="replace")
        if not isinstance(origin, int):
            self.add(address, origin[1], f"{origin[0]}: {text.rstrip()}")
        elif log := self._live.get(address) or self._departed.get(address):
            if log.open_stream == origin:
                begun = log.entries.pop()[1]
                text, log.size = begun + text, log.size - len(begun) - _FOR_AN_ENTRY
            for line in text.removesuffix("\n").split("\n"):
                self.add(address, _LEVELS_OF_STREAMS[origin], line)
            log.open_stream = 0 if text.endswith("\n") else origin

    def read(self, names: tuple[Any, ...] | None, most: int | None) -> dict[str, Any]:
        """By address, each newest first."""
        return {
            address: [
                (logging.getLevelName(level), text)
                for level, text in itertools.islice(reversed(log.entries), most)
            ]
            for address, log in (self._departed | self._live).items()
            if names is None or any(alias in names for alias in log.aliases)
        }
