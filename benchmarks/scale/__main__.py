"""``python -m benchmarks.scale [CHECK ...]``: each measurement runs in a fresh process."""

import argparse
import json
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator
from typing import NamedTuple

from benchmarks.support.namespace import isolation_prefix

TIME_LIMIT = 600
Figures = dict[str, list[float]]


class Bar(NamedTuple):
    name: str
    figure: float
    limit: float
    detail: str


def measure(runs: int, module: str, *cases: tuple[object, ...]) -> list[Figures]:
    """Run the cases in turn, ``runs`` times over, and collect each one's figures."""
    collected: list[Figures] = [{} for _ in cases]
    for _ in range(runs):
        for figures, case in zip(collected, cases, strict=True):
            command = [sys.executable, "-m", f"benchmarks.scale.{module}", *map(str, case)]
            output = subprocess.check_output(
                [*(isolation_prefix() or []), *command], timeout=TIME_LIMIT
            )
            for name, value in json.loads(output).items():
                figures.setdefault(name, []).append(value)
    return collected


def growth(name: str, figure: str, small: Figures, large: Figures, limit: float) -> Bar:
    before, after = statistics.median(small[figure]), statistics.median(large[figure])
    return Bar(name, after / before, limit, f"{before:.1f} and {after:.1f} us a task")


def worst(name: str, values: list[float], limit: float) -> Bar:
    return Bar(name, max(values), limit, f"the worst run; the best was {min(values):.4g}")


def million(runs: int) -> Iterator[Bar]:
    for way in ("map", "submit"):
        small, large = measure(runs, "many_tasks", (way, 100_000), (way, 1_000_000))
        yield growth(f"1,000,000 by {way} against 100,000, ratio", "task_us", small, large, 1.5)
        yield worst(f"1,000,000 by {way}: peak memory, GB", large["peak_gb"], 1.5)
        yield worst(f"1,000,000 by {way}: longest stall, ms", large["stall_ms"], 250)


def graphs(runs: int) -> Iterator[Bar]:
    for shape, name in (("chain", "Chain of"), ("fan_in", "Task with inputs:")):
        small, large = measure(runs, "many_tasks", (shape, 10_000), (shape, 100_000))
        yield growth(f"{name} 100,000 against 10,000, ratio", "task_us", small, large, 1.5)
        yield worst(f"{name} 100,000: longest stall, ms", large["stall_ms"], 250)


def workers(runs: int) -> Iterator[Bar]:
    few, many = measure(runs, "many_workers", (20,), (2000,))
    for figure, tasks in (("batched_us", "empty tasks"), ("single_us", "one at a time")):
        yield growth(f"Scheduler CPU, 2,000 workers against 20, {tasks}", figure, few, many, 2)
    yield worst("Scheduler CPU, 2,000 workers, tasks of 10 to 100 ms, us", many["napping_us"], 20)
    yield worst("Controller step, 2,000 surplus workers, ms", many["step_ms"], 10)


def balance(runs: int) -> Iterator[Bar]:
    (figures,) = measure(runs, "balance", ())
    yield worst("8 slow calls among 2,000, against the best possible", figures["ratio"], 1.15)


CHECKS: dict[str, Callable[[int], Iterator[Bar]]] = {
    check.__name__: check for check in (million, graphs, workers, balance)
}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checks", nargs="*", help=f"any of {', '.join(CHECKS)}; by default, all")
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    if unknown := set(options.checks) - set(CHECKS):
        parser.error(f"no such check: {', '.join(unknown)}")
    print("| Check | Reached | Limit | Verdict | Detail |\n|---|---|---|---|---|")
    missed = False
    for name in options.checks or CHECKS:
        for bar in CHECKS[name](options.runs):
            missed |= bar.figure > bar.limit
            verdict = "**missed**" if bar.figure > bar.limit else "met"
            cells = (bar.name, f"{bar.figure:.3g}", f"{bar.limit:g}", verdict, bar.detail)
            print(f"| {' | '.join(cells)} |", flush=True)
    return missed


if __name__ == "__main__":
    sys.exit(main())
