"""Joins a campaign's worker to each new scheduler."""

import contextlib
import functools
import os
import socket
import threading
import time
from collections.abc import Callable

from tidemill.model.campaigns import RECEIPTS
from tidemill.protocol.connections.launch import Assignment
from tidemill.protocol.receipts import Author, ReceiptWriter
from tidemill.protocol.wire.blocking import BlockingChannel
from tidemill.worker.executor.lasting import LastingChannel, LastingSlot
from tidemill.worker.executor.slot import SlotHost
from tidemill.worker.shared.cells import SlotCell
from tidemill.worker.task.setup import snapshots

_CONNECT_SECONDS, _RETRY_SECONDS = 20.0, 1.0


class Reunion:
    def __init__(self, host: SlotHost, assignment: Assignment) -> None:
        self._host, self._credentials = host, assignment.credentials
        self._info = info = assignment.info._replace(pid=os.getpid())
        settings = assignment.worker_settings
        author = Author(settings.job, info.address, str(info.name), socket.gethostname())
        self._receipts = ReceiptWriter(os.path.join(settings.campaign, RECEIPTS), author)
        self._slots: list[tuple[LastingSlot, LastingChannel]] = []
        self._turn = threading.Lock()
        snapshots.finder.is_shared = True
        self._latest: object = None

    def add_slot(self, first: BlockingChannel, cell: SlotCell) -> LastingSlot:
        channel = LastingChannel(first)
        slot = LastingSlot(self._host, len(self._slots), channel, cell, self._receipts)
        self._slots.append((slot, channel))
        return slot

    def with_scheduler_at(self, address: str) -> Callable[[], None]:
        """What a thread is to call. It keeps trying until there is word of yet another."""
        self._latest = token = object()
        return functools.partial(self._join, address, token)

    def close(self) -> None:
        self._latest = None
        for _, channel in self._slots:
            channel.close()
        self._receipts.close()

    def _join(self, address: str, token: object) -> None:
        while self._latest is token:
            with contextlib.suppress(OSError), contextlib.ExitStack() as unused:
                channels = []
                for _ in self._slots:
                    channels.append(
                        BlockingChannel.connect(address, self._credentials, _CONNECT_SECONDS)
                    )
                    unused.callback(channels[-1].close)
                with self._turn:
                    if self._latest is token:
                        unused.pop_all()
                        for (slot, _), channel in zip(self._slots, channels, strict=True):
                            slot.rejoin(channel, self._info)
                return
            time.sleep(_RETRY_SECONDS)
