"""The clean process from which a node's workers are forked.

It has one thread and no event loop, and has imported only what a worker needs. It reports each
worker's start and end, and kills them all when its supervisor goes.
"""

import contextlib
import gc
import os
import select
import signal
import socket
import struct
import sys
import traceback
from collections.abc import Mapping
from typing import NoReturn

from tidemill.protocol.connections.launch import SPAWNING
from tidemill.protocol.wire.blocking import receive_one
from tidemill.worker.executor import process
from tidemill.worker.shared.environment import with_hash_seed
from tidemill.worker.shared.killing import kill_group, kill_session

REQUEST = struct.Struct("!Q?")  # The worker's number, and whether to spawn rather than fork.
REPORT = struct.Struct("!Q?i")  # Its number; then True and its pid, or False and its exit code.


def start_fork_server() -> socket.socket:
    """Call this before starting any thread or event loop."""
    ours, theirs = socket.socketpair()
    environment = with_hash_seed(os.environ)
    can_fork = environment == dict(os.environ) and not sys.flags.ignore_environment
    if can_fork:
        _prepare_to_fork()
    if os.fork() == 0:
        ours.close()
        if can_fork:
            _ForkServer(theirs).serve()
        _execute(__name__, [theirs.fileno()], environment)
    theirs.close()
    return ours


def main(supervisor_descriptor: int) -> NoReturn:
    """For a fork server that needs another hash seed than its supervisor has."""
    _prepare_to_fork()
    _ForkServer(socket.socket(fileno=supervisor_descriptor)).serve()


def _prepare_to_fork() -> None:
    with contextlib.suppress(ImportError):
        import ctypes  # noqa: F401 - every worker needs it, so load it once.
    gc.freeze()  # Collections would write to pages that the workers could otherwise share.


def _execute(module: str, descriptors: list[int], environment: Mapping[str, str]) -> NoReturn:
    """Become a new interpreter that calls the module's ``main``."""
    try:
        for descriptor in descriptors:
            os.set_inheritable(descriptor, True)
        program = f"import sys; sys.path[:] = {sys.path!a}; import {module} as m"
        argv = [sys.executable, "-c", f"{program}; m.main(*{descriptors})"]
        os.execve(sys.executable, argv, environment)
    except (OSError, ValueError):
        traceback.print_exc()
    finally:
        os._exit(1)


def _read_environment(control_descriptor: int) -> dict[str, str]:
    """A worker that is to be spawned is sent this before its assignment."""
    with socket.socket(fileno=os.dup(control_descriptor)) as control:
        return SPAWNING.parse(receive_one(control)).variables


class _ForkServer:
    def __init__(self, supervisor: socket.socket) -> None:
        self._supervisor = supervisor
        self._children: dict[int, int] = {}
        self._alarm, self._bell = socket.socketpair()

    def serve(self) -> NoReturn:
        try:
            _keep_only(self._supervisor, self._alarm, self._bell)
            self._bell.setblocking(False)
            signal.set_wakeup_fd(self._bell.fileno(), warn_on_full_buffer=False)
            # Ending workers gracefully is the supervisor's business.
            for number in (signal.SIGCHLD, signal.SIGINT, signal.SIGTERM):
                signal.signal(number, lambda *_: None)
            while self._step():
                pass
        finally:
            for pid in self._children:
                kill_group(pid)
            for pid in self._children:
                os.waitpid(pid, 0)
            os._exit(0)

    def _step(self) -> bool:
        ready, _, _ = select.select([self._supervisor, self._alarm], [], [])
        if self._alarm in ready:
            self._alarm.recv(4096)
            self._reap()
        if self._supervisor in ready:
            request, descriptors, _, _ = socket.recv_fds(self._supervisor, REQUEST.size, 4)
            if not request:
                return False
            number, spawn = REQUEST.unpack(request)
            self._launch(number, spawn, descriptors)
        return True

    def _launch(self, number: int, spawn: bool, descriptors: list[int]) -> None:
        try:
            pid = os.fork()
        except OSError as error:
            print(f"tidemill: cannot start a worker: {error}", file=sys.stderr, flush=True)
            self._supervisor.sendall(REPORT.pack(number, False, 1))
        else:
            if pid == 0:
                self._become_worker(spawn, descriptors)
            self._children[pid] = number
            self._supervisor.sendall(REPORT.pack(number, True, pid))
        for descriptor in descriptors:
            os.close(descriptor)

    def _become_worker(self, spawn: bool, descriptors: list[int]) -> NoReturn:
        self._children.clear()
        signal.set_wakeup_fd(-1)
        for number in (signal.SIGCHLD, signal.SIGINT, signal.SIGTERM):
            signal.signal(number, signal.SIG_DFL)
        for sock in (self._supervisor, self._alarm, self._bell):
            sock.close()
        for stream in (2, 1):  # The supervisor passes what it prints on.
            os.dup2(pipe := descriptors.pop(), stream)
            os.close(pipe)
        if spawn:
            _execute(process.__name__, descriptors, _read_environment(descriptors[0]))
        process.main(*descriptors)

    def _reap(self) -> None:
        while self._children:
            pid, status = os.waitpid(-1, os.WNOHANG)
            if not pid:
                return
            kill_session(pid)
            code = os.waitstatus_to_exitcode(status)
            self._supervisor.sendall(REPORT.pack(self._children.pop(pid), False, code))


def _keep_only(*sockets: socket.socket) -> None:
    """Close inherited descriptors, so that their peers notice when the supervisor dies."""
    start = 3
    for descriptor in sorted(sock.fileno() for sock in sockets):
        os.closerange(start, descriptor)
        start = descriptor + 1
    # The limit on open files may be too high to count up to.
    names = os.listdir("/dev/fd") if os.path.isdir("/dev/fd") else []
    os.closerange(start, max([1023, *map(int, names)]) + 1)
