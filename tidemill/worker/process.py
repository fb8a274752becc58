"""The main program of a worker's process."""

import contextlib
import io
import os
import signal
import socket
import sys
import traceback
from typing import NoReturn

from tidemill.protocol.framing import HEADER, body_size, decode_body
from tidemill.worker.cells import map_cells
from tidemill.worker.runner import Assignment, WorkerRunner

_PR_SET_PDEATHSIG = 1


def main(control_descriptor: int, cells_descriptor: int) -> NoReturn:
    status = 1
    try:
        os.setpgid(0, 0)  # So that whatever its tasks start can be ended with it.
        _die_with_parent()
        control = socket.socket(fileno=control_descriptor)
        control.set_inheritable(False)
        size = body_size(control.recv(HEADER.size, socket.MSG_WAITALL))
        ((fields, surroundings),) = decode_body(control.recv(size, socket.MSG_WAITALL))
        assignment = Assignment.from_wire(fields)
        cells = map_cells(cells_descriptor, assignment.info.nthreads)
        os.close(cells_descriptor)
        _adopt(*surroundings)
        WorkerRunner(assignment, control, cells).run()
        status = 0
    except BaseException:
        traceback.print_exc()
    finally:
        for stream in (sys.stdout, sys.stderr):
            with contextlib.suppress(Exception):
                stream.flush()
        os._exit(status)


def _die_with_parent() -> None:
    """A task that holds the GIL would keep the worker from noticing on its own."""
    if sys.platform == "linux":
        with contextlib.suppress(ImportError):
            import ctypes

            ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def _adopt(
    environment: dict[str, str], folder: str, path: tuple[str, ...], outlasts_sigterm: bool
) -> None:
    if outlasts_sigterm:
        signal.signal(signal.SIGTERM, lambda *_: None)
    os.environ.clear()
    os.environ.update(environment)
    with contextlib.suppress(OSError):
        os.chdir(folder)
    sys.path[:] = path
    sys.path_importer_cache.clear()
    if "tempfile" in sys.modules:
        sys.modules["tempfile"].tempdir = None  # type: ignore[attr-defined]
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(line_buffering=True)
