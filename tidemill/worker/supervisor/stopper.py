"""Which of a node's runs are stopped when, with what signal, and how long they then have."""

import math
import signal
import time
from collections.abc import Callable, Collection

from tidemill.protocol.connections.control import InterruptRun
from tidemill.protocol.connections.node import FromNode, JobEnds, NoticeGiven, Overran, StopRun
from tidemill.runtime.background import Background
from tidemill.worker.shared.cells import RUN, SIGNAL
from tidemill.worker.supervisor.worker_handle import WorkerHandle


class Stopper:
    """It keeps the time itself, so that commands get their notice even with no scheduler."""

    def __init__(
        self,
        workers: Collection[WorkerHandle],
        grace: float,
        background: Background,
        tell: Callable[[FromNode], None],
    ) -> None:
        self._workers = workers
        self._grace = grace
        self._background = background
        self._tell = tell
        self.kill_at = self._life = math.inf

    def job_ends(self, news: JobEnds) -> None:
        self.kill_at, self._life = time.monotonic() + news.seconds, news.life

    def obey(self, worker: WorkerHandle, order: StopRun) -> None:
        _, _, index, run, most, may_kill, is_to_resume = order
        if worker.watches and worker.watches[index].cell.words[RUN] != run:
            worker.control.send(InterruptRun(index, run))  # It may be waiting, outside its slot.
        elif worker.watches and is_to_resume:
            notice = worker.watches[index].notice(self._grace, self._life)
            self._give_notice(worker, index, run, min(most, notice))
        else:
            self._stop(worker, index, run, signal.SIGTERM, min(most, self._grace), may_kill)

    def look(self) -> None:
        left = self.kill_at - time.monotonic()
        for worker in self._workers:
            for index, watch in enumerate(worker.watches):
                if run := watch.overrun():
                    self._tell(Overran(worker.info.address, index, run))
                    self._stop(worker, index, run, signal.SIGTERM, self._grace, may_kill=True)
                elif left < math.inf and (
                    run := watch.due_for_notice(left, self._grace, self._life)
                ):
                    self._tell(NoticeGiven(worker.info.address, index, run))
                    self._give_notice(worker, index, run, left)

    def _give_notice(self, worker: WorkerHandle, index: int, run: int, seconds: float) -> None:
        chosen = worker.watches[index].cell.words[SIGNAL] or signal.SIGTERM
        self._stop(worker, index, run, chosen, seconds, may_kill=True)

    def _stop(
        self, worker: WorkerHandle, index: int, run: int, first: int, grace: float, may_kill: bool
    ) -> None:
        from tidemill.worker.supervisor.stopping import stop_run  # psutil is slow to import.

        self._background.spawn(stop_run(worker, index, run, first, grace, may_kill, self._tell))
