"""Getting a process's Python stack by a signal, which it answers even without the GIL.

It writes the stack to a file in memory. That file, among its descriptors, also shows that the
signal is safe to send: any other process would die of it. All this needs Linux.
"""

import contextlib
import faulthandler
import os
import signal

_FILE = "tidemill-stack"
STACK_SIGNAL: int = getattr(signal, "SIGRTMAX", 0) - 7


def answer_stack_signal() -> None:
    if hasattr(os, "memfd_create"):
        # Other threads may be changing their stacks, and reading those could crash.
        faulthandler.register(STACK_SIGNAL, os.memfd_create(_FILE), all_threads=False)


def stack_file_of(pid: int) -> str | None:
    folder = f"/proc/{pid}/fd"
    with contextlib.suppress(OSError):
        for name in os.listdir(folder):
            with contextlib.suppress(OSError):
                if os.readlink(path := f"{folder}/{name}").startswith(f"/memfd:{_FILE}"):
                    return path
    return None
