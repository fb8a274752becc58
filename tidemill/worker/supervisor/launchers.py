"""The two ways for a supervisor to start a worker: as a process, or as threads of its own."""

import asyncio
import contextlib
import itertools
import os
import socket
import sys
import threading
from collections.abc import Callable
from typing import NamedTuple, Protocol

from tidemill.model.commands import describe_exit
from tidemill.protocol.connections.launch import Assign, Assignment, ProcessEnvironment, SpawnWith
from tidemill.protocol.wire.channel import Channel
from tidemill.worker.executor.runner import WorkerRunner
from tidemill.worker.shared.cells import map_cells
from tidemill.worker.shared.environment import read_at_start, with_hash_seed
from tidemill.worker.shared.killing import kill_group
from tidemill.worker.supervisor.forkserver import REPORT, REQUEST
from tidemill.worker.supervisor.output import OutputPipes


class LaunchOrder(NamedTuple):
    assignment: Assignment
    environment: ProcessEnvironment | None
    control: Channel
    their_end: socket.socket
    cells_file: int
    on_output: Callable[[int, bytes], bool]


class Launched:
    is_a_process = False

    def __init__(self) -> None:
        self.pid: int | None = None
        self.log = ""  # The end of what it printed, once it has ended.
        # How it ended, in words that follow "the worker".
        self.ended: asyncio.Future[str] = asyncio.get_running_loop().create_future()

    def kill(self) -> None:
        """Threads cannot be killed: they end when their control connection does."""

    def read_output(self) -> None:
        """Threads print straight to the user's own streams."""


class Launcher(Protocol):
    def launch(self, order: LaunchOrder) -> Launched: ...


class ThreadLauncher:
    def launch(self, order: LaunchOrder) -> Launched:
        launched, loop = Launched(), asyncio.get_running_loop()
        launched.pid = os.getpid()
        cells = map_cells(order.cells_file, order.assignment.info.nthreads)
        runner = WorkerRunner(order.assignment, order.their_end.dup(), cells, is_a_process=False)

        def conclude() -> None:
            thread.join()
            launched.ended.set_result("stopped")

        def run() -> None:
            try:
                runner.run()
            finally:
                with contextlib.suppress(RuntimeError):  # The loop closed without waiting for us.
                    loop.call_soon_threadsafe(conclude)

        thread = threading.Thread(target=run, name="tidemill-worker", daemon=True)
        thread.start()
        return launched


class _Process(Launched):
    is_a_process = True
    doomed = False

    def __init__(self, output: OutputPipes) -> None:
        super().__init__()
        self.output = output

    def read_output(self) -> None:
        self.output.catch_up()

    def conclude(self, ending: str) -> None:
        self.log = self.output.close()
        self.ended.set_result(ending)

    def kill(self) -> None:
        self.doomed = True
        if self.pid is not None and not self.ended.done():
            kill_group(self.pid)


class ProcessLauncher:
    def __init__(self, fork_server: socket.socket, start_method: str) -> None:
        self._server = fork_server
        self._spawn = start_method == "spawn" or (
            start_method == "auto" and sys.platform != "linux"
        )
        self._forks_have = read_at_start(with_hash_seed(os.environ))
        self._numbers = itertools.count()
        self._processes: dict[int, _Process] = {}
        self._loop = asyncio.get_running_loop()
        self.failed = asyncio.Event()  # The fork server has died.
        self._loop.add_reader(fork_server, self._read_report)

    def launch(self, order: LaunchOrder) -> Launched:
        number = next(self._numbers)
        assert order.environment is not None
        variables = order.environment.variables
        spawn = self._spawn or read_at_start(variables) != self._forks_have
        if spawn:
            order.control.send(SpawnWith(variables))
        order.control.send(Assign(order.assignment, order.environment))
        request = REQUEST.pack(number, spawn)
        launched = _Process(OutputPipes(order.on_output))
        descriptors = [order.their_end.fileno(), order.cells_file, *launched.output.their_ends]
        try:
            socket.send_fds(self._server, [request], descriptors)
        finally:
            launched.output.handed_over()
        self._processes[number] = launched
        return launched

    def close(self) -> None:
        """End the fork server, and with it any worker that is left."""
        if not self.failed.is_set():
            self._loop.remove_reader(self._server)
        self._server.close()
        with contextlib.suppress(ChildProcessError):
            os.wait()
        self._conclude_all("was stopped with its node")

    def _conclude_all(self, ending: str) -> None:
        while self._processes:
            self._processes.popitem()[1].conclude(ending)

    def _read_report(self) -> None:
        try:
            report = self._server.recv(REPORT.size, socket.MSG_WAITALL)
        except ConnectionError:
            report = b""
        if not report:
            self._loop.remove_reader(self._server)
            self.failed.set()
            for launched in self._processes.values():
                launched.kill()
            self._conclude_all("died with its node's fork server")
            return
        number, started, value = REPORT.unpack(report)
        if not started:
            self._processes.pop(number).conclude(describe_exit(value))
            return
        launched = self._processes[number]
        launched.pid = value
        if launched.doomed:
            launched.kill()
