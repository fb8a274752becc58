"""A child that a task forks ends where the task does, as it would at the end of a script."""

import atexit
import os
import sys
import threading
import traceback
from typing import NoReturn

from tidemill.worker.task import streams
from tidemill.worker.task.context import current


class ChildrenExit:
    """Only the process that entered this block leaves it."""

    def __enter__(self) -> None:
        self._pid = os.getpid()

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        if os.getpid() != self._pid:
            exit_child(error)


def exit_child(error: BaseException | None) -> NoReturn:
    status = 1
    try:
        status = _status_after(error)
        if error is not None:
            traceback.clear_frames(error.__traceback__)  # Closes the files that they hold.
        for thread in threading.enumerate():
            if not thread.daemon and thread is not threading.current_thread():
                thread.join()
        if current.of_process.worker is not None:
            atexit._run_exitfuncs()
    finally:
        streams.flush()
        os._exit(status & 0xFF)


def _status_after(error: BaseException | None) -> int:
    if error is None:
        return 0
    if not isinstance(error, SystemExit):
        traceback.print_exception(error)
        return 1
    if error.code is None or isinstance(error.code, int):
        return error.code or 0
    print(error.code, file=sys.stderr)
    return 1


def _disown() -> None:
    """The child has none of the threads behind these, and must not clear up after its parent."""
    if (worker := current.worker) is not None:
        worker._client = worker._loop = None
        worker._client_lock, worker._loop_lock = threading.Lock(), threading.Lock()
    if current.of_process.worker is not None:
        atexit._clear()


os.register_at_fork(after_in_child=_disown)
