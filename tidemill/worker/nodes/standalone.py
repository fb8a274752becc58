"""A node that was started by hand: it keeps its workers up until they retire or it is signalled."""

import asyncio
import logging
import signal
from collections.abc import Sequence
from typing import Any

from tidemill.model.shape import WorkerShape
from tidemill.protocol.connections.launch import ProcessEnvironment
from tidemill.runtime.background import Background
from tidemill.worker.supervisor.launchers import ProcessLauncher
from tidemill.worker.supervisor.supervisor import Supervisor

logger = logging.getLogger("tidemill.worker")

_VERSIONS_AFTER_SECONDS = 0.005
# A batch system kills a job soon after its SIGTERM, and handing over must fit in before that.
_JOB_GRACE_SECONDS = 1.5


class StandaloneNode:
    def __init__(
        self,
        supervisor: Supervisor,
        launcher: ProcessLauncher,
        shape: WorkerShape,
        environment: ProcessEnvironment,
    ) -> None:
        self._supervisor = supervisor
        self._launcher = launcher
        self._shape = shape
        self._environment = environment
        self._background = Background(logger)
        self._started = False
        self._urgency = 0

    async def run(self, names: Sequence[Any]) -> None:
        loop = asyncio.get_running_loop()
        work = loop.create_task(self._work(names))
        for number in (signal.SIGINT, signal.SIGTERM):
            loop.add_signal_handler(number, self._on_signal, number, work)
        try:
            await asyncio.wait([work])
        finally:
            await self._background.close()
            await self._supervisor.close()
            self._launcher.close()
        if not work.cancelled():
            work.result()

    async def _work(self, names: Sequence[Any]) -> None:
        logger.info("Connecting to the scheduler.")
        await self._supervisor.start()
        self._started = True
        try:
            async with asyncio.TaskGroup() as keepers:
                for name in names:
                    keepers.create_task(self._keep_up(name))
                await asyncio.sleep(_VERSIONS_AFTER_SECONDS)  # The workers start first.
                self._supervisor.report_versions()
        except ExceptionGroup as failures:
            raise failures.exceptions[0] from None

    async def _keep_up(self, name: Any) -> None:
        supervisor = self._supervisor
        while not self._urgency:
            try:
                worker = await supervisor.add_worker(name, self._shape, self._environment)
            except RuntimeError:
                if self._urgency or supervisor.said_goodbye:
                    return
                raise
            logger.info(
                "Worker %r joined, with process id %s.", worker.info.name, worker.launched.pid
            )
            await asyncio.shield(worker.launched.ended)
            if worker.dismissed:
                return
            report = f"Worker {worker.info.name!r} {worker.cause_of_end()}"
            if supervisor.scheduler_gone.is_set() or self._launcher.failed.is_set():
                raise ConnectionError(f"{report}.")
            logger.warning("%s.", report)

    def _on_signal(self, number: int, work: asyncio.Task[None]) -> None:
        self._urgency = max(self._urgency + 1, 2 if number == signal.SIGINT else 1)
        if self._urgency > 2 or not self._started:
            work.cancel()
            return
        finish_tasks = self._urgency == 1
        first = "Finishing running tasks and handing" if finish_tasks else "Handing"
        logger.info("%s results over. Signal again to stop sooner.", first)
        self._background.spawn(self._supervisor.leave(finish_tasks=finish_tasks))
        if finish_tasks and self._environment.outlasts_sigterm:
            self._background.spawn(self._stop_waiting_for_tasks())

    async def _stop_waiting_for_tasks(self) -> None:
        await asyncio.sleep(_JOB_GRACE_SECONDS)
        await self._supervisor.leave(finish_tasks=False)
