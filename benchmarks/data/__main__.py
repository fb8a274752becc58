"""``python -m benchmarks.data [ROW ...]``: the systems take turns, and all answers are compared."""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
from typing import Any

import numpy as np

from benchmarks.data.systems import SYSTEMS
from benchmarks.data.workloads import WORKLOADS
from benchmarks.support.namespace import isolation_prefix

TIME_LIMIT = 600
MEMORY_RATIO, MEMORY_ALLOWANCE = 1.2, 100e6


def trial(system: str, row: str, size: float, measure: str) -> dict[str, Any]:
    command = [sys.executable, "-m", "benchmarks.data.trial", system, row, str(size), measure]
    with tempfile.TemporaryDirectory() as folder:
        output = subprocess.check_output(
            [*(isolation_prefix() or []), *command],
            env={**os.environ, "TMPDIR": folder},
            timeout=TIME_LIMIT,
        )
    return json.loads(output.splitlines()[-1])


def times_of(row: str, systems: list[str], size: float, runs: int) -> dict[str, float]:
    trials = [{each: trial(each, row, size, "time") for each in systems} for _ in range(runs)]
    for each in trials:
        for system, figures in each.items():
            expected = trials[0][systems[-1]]["answer"]
            np.testing.assert_allclose(figures["answer"], expected, 1e-9, err_msg=system)
    return {name: statistics.median(each[name]["seconds"] for each in trials) for name in systems}


def shortfalls(row: str, seconds: dict[str, float], peaks: dict[str, int]) -> list[str]:
    ours, within = seconds.get("Tidemill", 0), WORKLOADS[row].within
    found = [f"slower than {each}" for each in ("dask", "Frisky") if ours > seconds.get(each, ours)]
    if within and ours > within * seconds.get("threads", ours):
        found.append(f"over {within}x the threads")
    if len(peaks) == 2 and peaks["Tidemill"] > MEMORY_RATIO * peaks["dask"] + MEMORY_ALLOWANCE:
        found.append("much more memory than dask")
    return found


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"any of {', '.join(WORKLOADS)}; by default, all")
    parser.add_argument("--systems", nargs="+", choices=SYSTEMS, default=list(SYSTEMS))
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--size", type=float, default=1.0, help="a factor for the amount of data")
    parser.add_argument("--no-memory", action="store_true")
    options = parser.parse_args()
    if unknown := set(options.rows) - set(WORKLOADS):
        parser.error(f"no such row: {', '.join(unknown)}")
    weighed = [] if options.no_memory else [s for s in ("Tidemill", "dask") if s in options.systems]
    heads = ["Work", *options.systems, *(f"{each}'s memory" for each in weighed), "Shortfall"]
    print(f"| {' | '.join(heads)} |\n|{'---|' * len(heads)}")
    fell_short = False
    for row in options.rows or WORKLOADS:
        seconds = times_of(row, options.systems, options.size, options.runs)
        peaks = {each: trial(each, row, options.size, "memory")["peak"] for each in weighed}
        found = shortfalls(row, seconds, peaks)
        fell_short |= bool(found)
        cells = [
            WORKLOADS[row].title,
            *(f"{each:.2f} s" for each in seconds.values()),
            *(f"{each / 1e6:,.0f} MB" for each in peaks.values()),
            "; ".join(found),
        ]
        print(f"| {' | '.join(cells)} |", flush=True)
    return fell_short


if __name__ == "__main__":
    sys.exit(main())
