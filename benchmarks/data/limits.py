"""Shuffles and rechunks of more than the workers' memory, and of ten times the partitions."""

import sys
import time
from collections.abc import Callable
from typing import Any

import dask
import numpy as np

from benchmarks.data.workloads import rechunk, shuffle
from tidemill import Client

MEMORY_EACH = 400e6
BYTES_IN_A_ROW = 24  # Two columns, and the index.
MOST_GROWTH = 2.0


def timed(work: Callable[[], Any], **options: Any) -> tuple[float, Any]:
    with Client(n_workers=2, threads_per_worker=1, dashboard_address=None, **options) as client:
        shuffle(None, 0.01, 4)  # It pays for imports.
        workers, began = client.nthreads(), time.perf_counter()
        answer = work()
        seconds = time.perf_counter() - began
        if client.nthreads() != workers:
            sys.exit("A worker was replaced.")
    return seconds, answer


def total_price(rows: int, parts: int) -> float:
    """What a shuffle must not change, worked out without one."""
    total = 0.0
    for random in map(np.random.default_rng, range(parts)):
        random.integers(0, 1_000_000, rows // parts)
        total += random.random(rows // parts).sum()
    return total


def timed_shuffle(size: float, parts: int, **options: Any) -> float:
    seconds, (ids, price) = timed(lambda: shuffle(None, size, parts), **options)
    np.testing.assert_allclose(price, total_price(int(16_000_000 * size), parts), 1e-9)
    if ids > 1_000_000:
        sys.exit("Equal ids ended in different partitions.")
    return seconds


def main() -> int:
    print("| Work | Time | Against the first, for each row |\n|---|---|---|")
    usual = timed_shuffle(1, 128)
    print(f"| Shuffle 16 million rows in 128 partitions | {usual:.1f} s | |", flush=True)
    growths = []
    for size, rows in ((10, 160), (1, 16)):
        seconds = timed_shuffle(size, 1280)
        growths.append(seconds / size / usual)
        cells = f"{seconds:.1f} s | {growths[-1]:.2f}"
        print(f"| Shuffle {rows} million rows in 1,280 partitions | {cells} |", flush=True)
    size = 3 * 2 * MEMORY_EACH / (16_000_000 * BYTES_IN_A_ROW)
    seconds = timed_shuffle(size, 200, memory_limit=MEMORY_EACH)
    cells = f"{seconds:.1f} s | {seconds / size / usual:.2f}"
    print(f"| Shuffle 2.4 GB in 200 partitions, on 2 workers of 400 MB | {cells} |", flush=True)
    seconds, answer = timed(lambda: rechunk(None, 3), memory_limit=MEMORY_EACH)
    with dask.config.set(scheduler="threads"):
        np.testing.assert_allclose(answer, rechunk(None, 3), 1e-9)
    print(f"| Rechunk 2.4 GB, on 2 workers of 400 MB | {seconds:.1f} s | |")
    return growths[0] > MOST_GROWTH


if __name__ == "__main__":
    sys.exit(main())
