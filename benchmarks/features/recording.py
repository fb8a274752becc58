"""What ``run_directory`` costs on empty tasks, and a value of more than 4 GiB there and back."""

import statistics
import sys
import tempfile
import time

from tidemill import Client

TASKS, RUNS, BAR = 100_000, 7, 0.7


def rate(run_directory: str | None) -> float:
    """Until the cluster has closed, so that the last write counts."""
    with Client(n_workers=2, dashboard_address=None, run_directory=run_directory) as client:
        client.gather(client.map(abs, range(-1000, 0)))
        began = time.perf_counter()
        if client.gather(client.map(abs, range(TASKS))) != list(range(TASKS)):
            sys.exit("The results are wrong.")
    return TASKS / (time.perf_counter() - began)


def huge_value() -> None:
    size = 2**32 + 2**20
    with Client(n_workers=1, dashboard_address=None, memory_limit=0) as client:
        back = client.submit(bytearray, client.scatter(bytes(size - 1) + b"!")).result()
    if len(back) != size or back[-2:] != b"\0!":
        sys.exit("The value changed on its way.")
    print(f"A value of {size:,} bytes came back whole.")


def main() -> bool:
    pairs = []
    for _ in range(RUNS):
        with tempfile.TemporaryDirectory() as folder:
            pairs.append((rate(folder), rate(None)))
    recorded, plain = map(statistics.median, zip(*pairs, strict=True))
    print(f"Tasks a second: {recorded:,.0f} recorded, {plain:,.0f} not.")
    print(f"Recording costs {1 - recorded / plain:.0%}; the bar is {1 - BAR:.0%}.")
    huge_value()
    return recorded / plain > BAR


if __name__ == "__main__":
    sys.exit(not main())
