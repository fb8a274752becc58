"""A supervisor's handle on one of its workers."""

import asyncio
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from tidemill.protocol.connections.control import (
    FROM_WORKER,
    Broken,
    Drained,
    HasPlugins,
    RunWaits,
    StacksRead,
    WorkerRequest,
)
from tidemill.protocol.connections.node import Death, Exited, Paused, SlotAtExit
from tidemill.protocol.messages import WorkerInfo
from tidemill.protocol.stacks import Stack
from tidemill.protocol.wire.channel import Channel
from tidemill.worker.shared.cells import RUN, STARTED, SlotCell, marker_of
from tidemill.worker.shared.killing import kill_trees
from tidemill.worker.supervisor.launchers import Launched
from tidemill.worker.supervisor.watch import SlotWatch

if TYPE_CHECKING:
    from tidemill.worker.supervisor.run_processes import RunProcesses

_EXIT_SECONDS = 1.0
_TEARDOWN_SECONDS = 10.0
_NEARLY_FULL = 0.7


class WorkerHandle:
    def __init__(
        self,
        info: WorkerInfo,
        launched: Launched,
        control: Channel,
        cells: list[SlotCell],
        on_request: Callable[["WorkerHandle", WorkerRequest], None],
    ) -> None:
        self.info = info
        self.launched = launched
        self.control = control
        self.watches = [SlotWatch(info.address, index, cell) for index, cell in enumerate(cells)]
        self.joined = asyncio.Event()
        self.dismissed = False  # It was told to go, so its end is no failure.
        self.fault = ""
        self._is_blameless = self._was_too_large = False
        self.is_paused = False
        self.is_held = False  # Paused for what its node's scratch folder keeps in memory.
        self.is_draining = False  # It finishes its tasks, and is then replaced.
        self.memory = 0  # At the last measurement.
        self.peak_memory = 0
        self.stored = 0  # Its share of the scratch folder, if that is in memory.
        self.has_plugins = False
        self.stacks_due: dict[int, asyncio.Future[Sequence[tuple[int, Stack]]]] = {}  # By call.
        self._waiting: set[int] = set()
        self._on_request = on_request
        self._strays: dict[int, RunProcesses] = {}  # By run, for those that end with it.
        self.was_busy = 0  # Slots that were busy at the last measurement.
        control.attach(self)

    @property
    def is_busy(self) -> bool:
        return any(watch.busy for watch in self.watches)

    @property
    def is_measurable(self) -> bool:
        return self.launched.is_a_process and self.launched.pid is not None and not self.fault

    def received(self, messages: Sequence[object]) -> None:
        for message in map(FROM_WORKER.parse, messages):
            match message:
                case Broken(reason):
                    self.stop(reason)
                case Drained():
                    self.replace("was replaced, since a task had left its state in doubt")
                case HasPlugins():
                    self.has_plugins = True
                case RunWaits(run, is_waiting):
                    (self._waiting.add if is_waiting else self._waiting.discard)(run)
                case StacksRead(call, stacks):
                    if call in self.stacks_due:
                        self.stacks_due[call].set_result(stacks)
                case _:
                    self._on_request(self, message)

    def disconnected(self) -> None:
        self.note_strays()
        self._kill_later()

    def stop(self, fault: str = "") -> None:
        """Make it exit: by hanging up, and by force if that does not do."""
        if not self.fault and not self.dismissed:
            self.fault, self.dismissed = fault, not fault
        self.note_strays()
        self.control.abort()

    def kill(self, fault: str, *, for_memory: bool = False) -> None:
        if not self.fault and not self.dismissed:
            self.fault, self._was_too_large = fault, for_memory
        self.note_strays()
        self.launched.kill()

    def kill_to_stop_run(self) -> None:
        """Kill it for the sake of stopping a run. That is held against no task."""
        self.fault, self._is_blameless = self.fault or "was killed to stop a task", True
        self.launched.kill()

    def replace(self, fault: str = "was restarted") -> None:
        """Have it exit, in such a way that its owner starts another."""
        self._is_blameless = True
        self.stop(fault)

    def processes_of(self, index: int) -> "RunProcesses":
        """Those of the run that is in this slot now."""
        # psutil is slow to import.
        from tidemill.worker.supervisor.run_processes import RunProcesses

        marker = marker_of(self.info.address, index)
        return RunProcesses(self.launched.pid, self.watches[index].cell.words, marker)

    def note_strays(self) -> None:
        """Remember what its running tasks have started, since it is about to end."""
        for index, watch in enumerate(self.watches):
            words = watch.cell.words
            if (run := words[RUN]) and words[STARTED] and run not in self._strays:
                self._strays[run] = self.processes_of(index)
        for processes in self._strays.values():
            if self.launched.ended.done():
                processes.worker_pid = None
            processes.follow_descent()

    def kill_strays(self) -> None:
        """Some of that may be outside its session, and so has not been killed with it."""
        self.note_strays()
        if self._strays:
            from tidemill.worker.supervisor.run_processes import find_processes

            kill_trees(process.pid for process in find_processes(self._strays.values()))
            self._strays.clear()  # They keep its cells mapped.

    def pause_report(self) -> Paused:
        return Paused(self.info.address, self.is_paused or self.is_held or self.is_draining)

    def exit_report(self) -> Exited:
        """Why it ended, unless it was told to; what each slot ran, and what it had not sent."""
        cells = [SlotAtExit(watch.cell.words[RUN], *watch.cell.unsent()) for watch in self.watches]
        is_blameless = self.dismissed or self._is_blameless
        reason, limit = "" if is_blameless else self.cause_of_end(), self.info.memory_limit
        # The kernel, too, kills a process that is short of memory, and does not say so.
        by_kernel = reason.endswith("SIGKILL") and 0 < _NEARLY_FULL * limit < self.memory
        for_memory = self._was_too_large or by_kernel
        death = Death(reason, self.memory, for_memory, self.launched.log, list(self._waiting))
        return Exited(self.info.address, death, cells)

    def cause_of_end(self) -> str:
        ending = self.launched.ended.result()
        return self.fault or ending

    def _kill_later(self) -> None:
        tears_down = self.has_plugins and (self.dismissed or self._is_blameless)
        seconds = _TEARDOWN_SECONDS if tears_down else _EXIT_SECONDS
        timer = asyncio.get_running_loop().call_later(seconds, self.launched.kill)
        self.launched.ended.add_done_callback(lambda _: timer.cancel())
