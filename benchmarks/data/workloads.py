"""The rows. Each returns a few numbers, which must be the same on every system."""

from collections.abc import Callable
from typing import Any, NamedTuple

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd


class Workload(NamedTuple):
    title: str
    run: Callable[[Any, float], Any]  # Given a client, and a factor for the amount of data.
    within: float | None  # The most that it may take, as a multiple of the threads' time.


def _random(shape: tuple[int, ...], chunks: tuple[int, ...]) -> da.Array:
    return da.random.default_rng(0).random(shape, chunks=chunks)


def variance(client: Any, size: float) -> Any:
    field = _random((int(120 * size) * 10, 250, 400), (10, 250, 400))
    return ((field - field.mean(axis=0)) ** 2).mean().compute()


def _smooth(block: np.ndarray) -> np.ndarray:
    return (block + np.roll(block, 1, 0) + np.roll(block, 1, 1)) / 3


def overlap(client: Any, size: float) -> Any:
    field = _random((int(8 * size) * 1000, 8000), (1000, 1000))
    for _ in range(3):
        field = field.map_overlap(_smooth, depth=1, boundary="periodic")
    return field.std().compute()


def rechunk(client: Any, size: float, blocks: int = 200) -> Any:
    width = 10_000 // blocks
    rows = _random((int(blocks * size) * width, 10_000), (width, 10_000))
    return rows.rechunk((-1, width)).map_blocks(np.cumsum, axis=0).max(axis=0).sum().compute()


def transpose(client: Any, size: float) -> Any:
    square = _random((int(40 * size**0.5) * 75,) * 2, (75, 75))
    return (square + square.T).std().compute()


def _orders(part: int, rows: int, ids: int) -> pd.DataFrame:
    random = np.random.default_rng(part)
    return pd.DataFrame({"id": random.integers(0, ids, rows), "price": random.random(rows)})


def _customers(part: int, parts: int, ids: int) -> pd.DataFrame:
    own = np.arange(part, ids, parts)
    return pd.DataFrame({"id": own, "region": own % 101})


def _distinct(frame: pd.DataFrame) -> pd.DataFrame:
    return pd.DataFrame({"ids": [frame.id.nunique()], "price": [frame.price.sum()]})


def shuffle(client: Any, size: float, parts: int = 128) -> Any:
    rows = int(16_000_000 * size) // parts
    orders = dd.from_map(_orders, range(parts), rows=rows, ids=1_000_000)
    return orders.shuffle("id").map_partitions(_distinct).sum().compute().to_numpy()


def merge(client: Any, size: float) -> Any:
    ids = int(2_000_000 * size)
    orders = dd.from_map(_orders, range(64), rows=ids // 16, ids=ids)
    customers = dd.from_map(_customers, range(32), parts=32, ids=ids)
    totals = orders.merge(customers, on="id").groupby("region").price.agg(["sum", "count"])
    return totals.compute().sort_index().to_numpy()


def _look_up(index: int, table: dict[str, int]) -> int:
    return table[f"word{index}"]


def lookups(client: Any, size: float) -> Any:
    table = client.share({f"word{index}": index for index in range(int(300_000 * size))})
    return sum(client.gather([client.submit(_look_up, index, table) for index in range(300)]))


def _block(index: int) -> np.ndarray:
    return np.full(12_500, float(index))


def gather(client: Any, size: float) -> Any:
    blocks = client.gather([client.submit(_block, index) for index in range(int(4000 * size))])
    return sum(block[-1] for block in blocks)


def _state(seed: int) -> np.ndarray:
    return np.full(1_000_000, float(seed))


def _step(state: np.ndarray) -> np.ndarray:
    return state + 1


def chains(client: Any, size: float) -> Any:
    ends = []
    for seed in range(4):
        state = client.submit(_state, seed)
        for _ in range(int(100 * size)):
            state = client.submit(_step, state)
        ends.append(client.submit(np.mean, state))
    del state
    return client.gather(ends)


WORKLOADS = {
    each.run.__name__: each
    for each in (
        Workload("Variance about the time mean, 960 MB in 120 blocks", variance, 1.5),
        Workload("Three `map_overlap` steps, 8,000 x 8,000 in 64 blocks", overlap, 1.5),
        Workload("Rechunk 200 rows into 200 columns, 800 MB", rechunk, 1.5),
        Workload("`(x + x.T).std()`, 1,600 blocks of 45 kB", transpose, 1.5),
        Workload("Shuffle 16 million rows in 128 partitions", shuffle, 1.5),
        Workload("Merge 8 and 2 million rows, 64 and 32 partitions", merge, 1.5),
        Workload("300 tasks that read one shared dict of 300,000 items", lookups, None),
        Workload("Gather 4,000 results of 100 kB", gather, None),
        Workload("4 chains of 100 steps on an array of 8 MB", chains, 2.5),
    )
}
