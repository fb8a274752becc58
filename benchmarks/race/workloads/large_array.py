"""A large array from the client to a worker and back."""

import time

import numpy as np

from benchmarks.race import process_tree
from benchmarks.race.systems import WORKERS
from benchmarks.race.systems.adapter import Adapter
from benchmarks.race.trial import Readings, Trial, check
from benchmarks.race.workloads.warm_up import warm_system, workers_held

MEBIBYTE = 2**20
WARM_UP_ARRAYS = 2 * WORKERS


def there_and_back(trial: Trial) -> Readings:
    with warm_system(trial) as system:
        _warm_up_with_small_arrays(trial, system)
        array = _fresh_array(trial, trial.size)
        checksum = int(array.sum())
        process_tree.wait_until_quiet()
        process_tree.reset_peaks()
        before = process_tree.resident_bytes()

        started = time.perf_counter()
        uploaded = system.upload(array)
        future = system.submit(trial.tasks.read_and_return, uploaded, checksum)
        result = system.result(future)
        # Both ends read every byte, so that a lazily mapped array pays for its pages.
        check(int(result.sum()), checksum)
        elapsed = time.perf_counter() - started

        peaks = process_tree.peak_resident_bytes()
        check(np.array_equal(result, array), True)
        growth = max(peak - before.get(pid, 0) for pid, peak in peaks.items())
        return {"array-time": elapsed * 1000, "array-copies": round(growth / array.nbytes, 2)}


def _warm_up_with_small_arrays(trial: Trial, system: Adapter) -> None:
    with workers_held(trial, system, payload=np.zeros(1)):
        pass  # Each worker has now imported NumPy.
    arrays = [_fresh_array(trial, mebibytes=1) for _ in range(WARM_UP_ARRAYS)]
    futures = [
        system.submit(trial.tasks.read_and_return, system.upload(array), int(array.sum()))
        for array in arrays
    ]
    check(all(map(np.array_equal, system.gather(futures), arrays)), True)


def _fresh_array(trial: Trial, mebibytes: int) -> np.ndarray:
    # Random, so that compression cannot help.
    generator = np.random.default_rng(trial.fresh_arguments(1))
    return generator.integers(2**64, size=mebibytes * MEBIBYTE // 8, dtype=np.uint64)
