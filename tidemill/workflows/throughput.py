"""How many empty tasks a second a cluster sustains, measured in ever better sized rounds."""

import time
from collections import deque
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from tidemill.client.client import Client
from tidemill.client.future import Future
from tidemill.workflows.stand_in import echo

_FIRST_ROUND = 10
_LONG_ENOUGH = 0.75
# At most this many chunks are in flight, which bounds memory however long a round is.
_CHUNK = 1000
_CHUNKS_IN_FLIGHT = 20


@dataclass(frozen=True)
class Round:
    tasks: int
    submit_seconds: float
    run_seconds: float

    @property
    def submission_rate(self) -> float:
        return self.tasks / self.submit_seconds

    @property
    def rate(self) -> float:
        return self.tasks / self.run_seconds


def next_size(rounds: list[Round], seconds: float) -> int | None:
    """How many tasks would last ``seconds``, or None if the measurement is complete."""
    if not rounds:
        return _FIRST_ROUND
    if len(rounds) >= 2 and any(each.run_seconds >= _LONG_ENOUGH * seconds for each in rounds):
        return None
    return max(1, round(rounds[-1].rate * seconds))


def measure(client: Client, seconds: float, resources: Mapping[str, Any] | None) -> Iterator[Round]:
    rounds: list[Round] = []
    while size := next_size(rounds, seconds):
        rounds.append(_run_round(client, size, resources))
        yield rounds[-1]


def _run_round(client: Client, size: int, resources: Mapping[str, Any] | None) -> Round:
    in_flight: deque[tuple[range, list[Future]]] = deque()
    began, submitting = time.perf_counter(), 0.0
    for start in range(0, size, _CHUNK):
        numbers = range(start, min(start + _CHUNK, size))
        chunk_began = time.perf_counter()
        futures = [client.submit(echo, n, pure=False, resources=resources) for n in numbers]
        submitting += time.perf_counter() - chunk_began
        in_flight.append((numbers, futures))
        if len(in_flight) >= _CHUNKS_IN_FLIGHT:
            _check(client, *in_flight.popleft())
    while in_flight:
        _check(client, *in_flight.popleft())
    return Round(size, submitting, time.perf_counter() - began)


def _check(client: Client, numbers: range, futures: list[Future]) -> None:
    for number, result in zip(numbers, client.gather(futures), strict=True):
        if result != number:
            raise RuntimeError(f"The task that was given {number} returned {result!r}.")
