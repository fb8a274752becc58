"""Counts a scratch folder that is in memory against its node's limit, as the kernel does."""

import os
import socket
import time
from collections.abc import Callable, Collection

from tidemill.config.units import format_size
from tidemill.protocol.connections.node import Paused
from tidemill.protocol.storage.in_memory import NOTABLE_SHARE, FolderMeter
from tidemill.worker.supervisor.pressure import StorePause
from tidemill.worker.supervisor.worker_handle import WorkerHandle

_LOOK_SECONDS = 0.1


class StoreWatch:
    def __init__(
        self,
        folder: str,
        workers: Collection[WorkerHandle],
        pause_at: float | None,
        tell: Callable[[Paused], None],
        warn: Callable[[str], None],
    ) -> None:
        self._folder = folder
        self._workers = workers
        self._pause_at = pause_at
        self._tell = tell
        self._warn = warn
        self._meter = FolderMeter(folder, _LOOK_SECONDS)
        self._pause = StorePause()
        self._has_warned = False

    async def look(self) -> None:
        stored = await self._meter.next_size()
        if not (workers := [each for each in self._workers if each.joined.is_set()]):
            return
        limits = sum(each.info.memory_limit for each in workers)
        whole = int(max(limits, *(each.info.offer["memory"] for each in workers)))
        used = sum(each.memory for each in workers)
        # If the workers alone are over the mark, the health check deals with them.
        is_over = bool(limits and self._pause_at and used <= self._pause_at * whole < used + stored)
        is_held = self._pause.holds(stored, is_over, time.monotonic())
        for worker in workers:
            worker.stored = stored // len(workers)
            if worker.is_held != is_held:
                worker.is_held = is_held
                self._tell(worker.pause_report())
        if not self._has_warned and (is_over or stored > NOTABLE_SHARE * whole):
            self._has_warned = True
            self._warn(
                f"The scratch folder on {socket.gethostname()}, in {_chosen_part(self._folder)}, "
                f"is in memory. Its {format_size(stored)} of results and files count against the "
                f"workers' {format_size(whole)}, and a batch job that uses more is killed. Set "
                "local_directory to a folder on a disk."
            )


def _chosen_part(folder: str) -> str:
    """Without the folders that Tidemill has made in it."""
    while os.path.basename(folder).startswith(("tidemill-node-", "tidemill-cluster-")):
        folder = os.path.dirname(folder)
    return folder
