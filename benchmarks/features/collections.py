"""An SVD, a group-by and a merge of dask's collections, on Tidemill and on dask.distributed.

Run as ``python -m benchmarks.features.collections``. Each system has the same workers and its own
defaults, so dask may use its peer-to-peer shuffle. Times include building the graph.
"""

import argparse
import importlib
import logging
import statistics
import time
from collections.abc import Callable
from typing import Any

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import xarray as xr

SYSTEMS = {"tidemill": "Tidemill", "distributed": "dask.distributed"}
ORDERS, CUSTOMERS, PARTITIONS = 4_000_000, 1_000_000, 16


def svd() -> Any:
    matrix = da.random.default_rng(0).standard_normal((200_000, 100), chunks=(5_000, 100))
    u, s, _ = da.linalg.svd(matrix)
    return np.append(*dask.compute(s, abs(u).sum(axis=0)))


def group_by() -> Any:
    days = pd.date_range("2000-01-01", periods=3650)
    values = da.random.default_rng(0).random((len(days), 90, 180), chunks=(73, 90, 180))
    heat = xr.DataArray(values, {"time": days}, ("time", "y", "x"))
    return heat.groupby("time.month").mean().compute().values


def orders(part: int) -> pd.DataFrame:
    random, rows = np.random.default_rng(part), ORDERS // PARTITIONS
    return pd.DataFrame({"id": random.integers(0, CUSTOMERS, rows), "price": random.random(rows)})


def customers(part: int) -> pd.DataFrame:
    ids = np.arange(part, CUSTOMERS, PARTITIONS)
    return pd.DataFrame({"id": ids, "region": ids % 101})


def merge() -> Any:
    left, right = (dd.from_map(make, range(PARTITIONS)) for make in (orders, customers))
    totals = left.merge(right, on="id").groupby("region").price.agg(["sum", "count"])
    return totals.compute().sort_index().to_numpy()


WORKLOADS: dict[str, Callable[[], Any]] = {
    "SVD, 200,000 by 100, in 40 blocks": svd,
    "xarray monthly means, 3,650 by 90 by 180, in 50 blocks": group_by,
    "Merge of 4 and 1 million rows, in 16 partitions each": merge,
}


def seconds_on(module: str, workers: int, runs: int, expected: dict[str, Any]) -> dict[str, Any]:
    api = importlib.import_module(module)
    options = {"threads_per_worker": 1, "dashboard_address": None, "silence_logs": logging.ERROR}
    seconds: dict[str, list[float]] = {name: [] for name in WORKLOADS}
    with api.LocalCluster(n_workers=workers, **options) as cluster, api.Client(cluster) as client:
        client.wait_for_workers(workers)
        for name, workload in WORKLOADS.items():
            for _ in range(runs + 1):
                began = time.perf_counter()
                answer = workload()
                seconds[name].append(time.perf_counter() - began)
                np.testing.assert_allclose(
                    answer, expected[name], 1e-6, err_msg=f"{module}: {name}"
                )
                while client.who_has():  # Or the next run could reuse results.
                    time.sleep(0.05)
    return {name: times[1:] for name, times in seconds.items()}  # The first pays for imports.


def cell(times: list[float]) -> str:
    return f"{statistics.median(times):.2f} s ({min(times):.2f} to {max(times):.2f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--runs", type=int, default=3)
    arguments = parser.parse_args()
    with dask.config.set(scheduler="sync"):
        expected = {name: workload() for name, workload in WORKLOADS.items()}
    ours, theirs = (seconds_on(m, arguments.workers, arguments.runs, expected) for m in SYSTEMS)
    print(f"Median of {arguments.runs} runs on {arguments.workers} workers; answers checked.\n")
    print(f"| Work | {' | '.join(SYSTEMS.values())} | dask's time over Tidemill's |")
    print("|---|---|---|---|")
    for name in WORKLOADS:
        ratio = statistics.median(theirs[name]) / statistics.median(ours[name])
        print(f"| {name} | {cell(ours[name])} | {cell(theirs[name])} | {ratio:.2f} |")


if __name__ == "__main__":
    main()
