"""The shared memory in which each slot shows its supervisor what it is doing.

With it the supervisor can tell what was running when a worker died, take back tasks that have not
started, and deliver results that were not sent yet, all without the worker's GIL.

Taking back is Dekker's protocol. The worker publishes a run and then reads the revoked epoch; the
supervisor publishes the revoked epoch, waits, and then reads the run. So any run after the one
that the supervisor reads is sure to be skipped.
"""

import mmap
import os
from typing import Final, NamedTuple

from tidemill.protocol.messages import INLINE_LIMIT

# Indexes of the words at the head of a cell.
RUN: Final = 0  # Zero while idle.
EPOCH: Final = 1
STARTED: Final = 2  # Monotonic nanoseconds; zero while the task's inputs are being loaded.
REVOKED: Final = 3  # Written by the supervisor.
UNSENT: Final = 4  # Count and length of the unsent records, in one word so that they agree.
DOZING: Final = 5  # Set by a supervisor that has stopped looking, and wants to be woken.
STOP: Final = 6  # The run that the supervisor is stopping. The slot waits until that is done.
DEADLINE: Final = 7  # When the run's walltime is up, in monotonic nanoseconds; or PARKED.
THREAD: Final = 8  # The kernel's id of the slot's thread.
CHILD: Final = 9  # The process that does the run's work, if another does.
PATIENCE: Final = 10  # The nanoseconds that a run of this batch may take before it is overdue.
SIGNAL: Final = 11  # While a command runs: the signal that tells it of its job's end.
NOTICE: Final = 12  # And the nanoseconds that it has asked for then; or NOT_RESTARTABLE.
PEAK: Final = 13  # The most bytes that the run has been seen to use.
WORDS: Final = 16

NOT_RESTARTABLE: Final = -1
PARKED: Final = -1  # The run has ended, and waits for the supervisor to end what it started.
# The variable by which the processes that a slot has started are known, wherever they have gone.
MARKER: Final = "TIDEMILL_SLOT"
SIDECAR: Final = "sidecar"  # Its value in a process that runs the tasks of any slot.

ONE_RECORD: Final = 1 << 32
_HEAD_BYTES = 8 * WORDS
# Records are sent once they fill this much, so the largest ordinary one always has room.
SEND_FROM_BYTES: Final = 64 * 1024
RECORDS_BYTES: Final = SEND_FROM_BYTES + 2 * INLINE_LIMIT
_CELL_BYTES = _HEAD_BYTES + RECORDS_BYTES


class SlotCell(NamedTuple):
    words: memoryview
    records: memoryview

    def unsent(self) -> tuple[int, bytes]:
        count, length = divmod(self.words[UNSENT], ONE_RECORD)
        return count, bytes(self.records[:length])


def create_cells_file(count: int) -> int:
    """A descriptor of nameless memory, for a supervisor to share with one worker."""
    if hasattr(os, "memfd_create"):
        descriptor = os.memfd_create("tidemill-cells")
    else:
        import tempfile

        with tempfile.TemporaryFile() as file:
            descriptor = os.dup(file.fileno())
    os.ftruncate(descriptor, count * _CELL_BYTES)
    return descriptor


def map_cells(descriptor: int, count: int) -> list[SlotCell]:
    memory = memoryview(mmap.mmap(descriptor, count * _CELL_BYTES))
    cells = (memory[index * _CELL_BYTES : (index + 1) * _CELL_BYTES] for index in range(count))
    return [SlotCell(cell[:_HEAD_BYTES].cast("q"), cell[_HEAD_BYTES:]) for cell in cells]


def marker_of(address: str, index: int) -> str:
    """The value of ``MARKER`` for what a slot's tasks start."""
    return f"{address}#{index}"
