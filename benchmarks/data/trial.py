"""One row on one system, in a process and a temporary folder of its own. It prints JSON."""

import contextlib
import json
import os
import re
import sys
import tempfile
import threading
import time
from pathlib import Path

import numpy as np
import psutil

from benchmarks.data.systems import SYSTEMS
from benchmarks.data.workloads import WORKLOADS

WARM_UP_SIZE = 0.125
SAMPLE_SECONDS = 0.05


def _kilobytes(path: str, name: str) -> int:
    with contextlib.suppress(OSError, TypeError):
        return 1024 * int(re.search(rf"^{name}:\s*(\d+)", Path(path).read_text(), re.M)[1])
    return 0


def bytes_in_use() -> int:
    """The processes' own memory, all shared memory, and every file in the temporary folder."""
    family = [psutil.Process(), *psutil.Process().children(recursive=True)]
    used = sum(_kilobytes(f"/proc/{each.pid}/status", "RssAnon") for each in family)
    files = {}
    for parent, _, names in os.walk(tempfile.gettempdir()):
        for name in names:
            with contextlib.suppress(OSError):
                status = os.lstat(os.path.join(parent, name))
                files[status.st_ino] = status.st_blocks * 512
    return used + sum(files.values()) + _kilobytes("/proc/meminfo", "Shmem")


def peak_during(work) -> int:
    samples, done = [bytes_in_use()], threading.Event()

    def sample() -> None:
        while not done.wait(SAMPLE_SECONDS):
            samples.append(bytes_in_use())

    sampler = threading.Thread(target=sample)
    sampler.start()
    try:
        work()
    finally:
        done.set()
        sampler.join()
    return max(*samples, bytes_in_use())


def main(system: str, row: str, size: float, measure: str) -> None:
    run, shared_before = WORKLOADS[row].run, _kilobytes("/proc/meminfo", "Shmem")
    with SYSTEMS[system]() as client:
        run(client, WARM_UP_SIZE)  # It pays for imports.
        if measure == "memory":  # Sampling takes time from the work, so this run is not timed.
            figures = {"peak": peak_during(lambda: run(client, size)) - shared_before}
        else:
            began = time.perf_counter()
            answer = run(client, size)
            figures = {"seconds": time.perf_counter() - began, "answer": np.ravel(answer).tolist()}
    print(json.dumps(figures))


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2], float(sys.argv[3]), sys.argv[4])
