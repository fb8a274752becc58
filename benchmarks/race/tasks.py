"""The functions that workers run. A trial may also define them anew in its ``__main__``."""

import os
import time
from typing import Any


def identity(value: int) -> int:
    return value


def increment(value: int) -> int:
    return value + 1


def add(left: int, right: int) -> int:
    return left + right


def spin(value: int, seconds: float) -> int:
    # CPU time, because time lost to a scheduler on the same core is overhead, not work.
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        pass
    return value


def hold(value: int, arrivals: str, release: str, payload: object) -> int:
    """Leave this worker's process id in the folder `arrivals`, then wait for `release` to exist."""
    with open(os.path.join(arrivals, str(os.getpid())), "w"):
        pass
    while not os.path.exists(release):
        time.sleep(0.01)
    return value


def read_and_return(array: Any, checksum: int) -> Any:
    if int(array.sum()) != checksum:
        raise ValueError("The array changed on its way to the worker.")
    return array
