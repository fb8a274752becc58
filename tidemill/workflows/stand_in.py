"""Tasks that stand in for real work. Workers import this, so it imports little."""

import time
from typing import NamedTuple


class Run(NamedTuple):
    start: float
    end: float


def stand_in(seconds: float, began: float, *_parents: Run) -> Run:
    start = time.monotonic()
    time.sleep(seconds)
    return Run(start - began, time.monotonic() - began)


def echo(number: int) -> int:
    return number
