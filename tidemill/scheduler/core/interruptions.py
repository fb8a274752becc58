"""Runs that are to be stopped. Each keeps its slot until it has. No I/O."""

import math
from typing import Final

from tidemill.protocol.connections.node import StopRun
from tidemill.scheduler.core.entities import Instruction, Slot

CANCELLED: Final = "cancelled"
EVICTED: Final = "evicted"  # Its job ends. It runs again elsewhere, once it has stopped.
OVERRAN: Final = "overran"  # Its own walltime is up, and its supervisor is stopping it.


def interrupt(
    outbox: list[Instruction], slot: Slot, run: int, cause: str, grace: float = math.inf
) -> None:
    """``grace`` shortens the time that its processes get between SIGTERM and SIGKILL."""
    is_waiting = run in slot.worker.seceded
    if (is_waiting or run in slot.runs) and run not in slot.stops:
        slot.stops[run] = (cause, grace)
        if slot.stalled or is_waiting:
            pass_on(outbox, slot, run)


def pass_on(outbox: list[Instruction], slot: Slot, run: int) -> None:
    """Only for a run that the supervisor has seen running: it could not find any other."""
    worker, index = slot.worker, slot.index
    cause, grace = slot.stops[run]
    may_kill = cause != CANCELLED or not worker.actors  # Their state is worth more than the slot.
    message = StopRun(worker.address, index, run, grace, may_kill, cause == EVICTED)
    outbox.append((worker.node, message))
