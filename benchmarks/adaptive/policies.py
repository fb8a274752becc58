"""The default policy against the base rule, in simulation: 64 cores, in jobs of at most 4.

The bounds and the base rule are always those for whole jobs.
"""

import functools
import sys
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

import click

from tidemill.simulation.batch_system import Partition
from tidemill.simulation.rehearsal import Outcome, learn, lower_bounds, rehearse, scaled
from tidemill.simulation.rules import Base, Default
from tidemill.workflows.swf import read_queue_log
from tidemill.workflows.traces import read_trace

QUEUE_WAITS = (0, 30, 600)
PLACES_IN_LOG = (0.25, 0.5, 0.75)
WALLTIME = 4 * 3600
WHOLE, FLEXIBLE, ONE_CORE = "Whole jobs", "`--min-cores 1`", "Jobs of one core"
REMEMBERING = "The same, `--with-history`"
# By how much the times of the run that each row remembers are off.
HISTORIES = {REMEMBERING: 1, "History 10x too long": 10, "History 10x too short": 0.1}
# Time over its bound, bill over its bound, and their product over the base rule's.
BARS = {WHOLE: (1.12, None, 0.92), FLEXIBLE: (1.10, 1.2, 0.76), REMEMBERING: (1.05, 1.1, 0.7)}
WORST_BAR, WRONG_HISTORY_BAR, SUBMISSIONS_BAR = 1.6, 1.15, 0.5


class Figures(NamedTuple):
    time: float
    bill: float
    product: float
    submissions: float


def measure(path: str, whole: Partition) -> dict[str, Figures]:
    workflow, flexible = read_trace(path), replace(whole, min_cores=1)
    base, (least_time, least_bill) = (
        rehearse(workflow, whole, Base()),
        lower_bounds(workflow, whole),
    )

    def figures(outcome: Outcome) -> Figures:
        time, bill = outcome.makespan, outcome.core_seconds
        product = time * bill / (base.makespan * base.core_seconds)
        return Figures(time / least_time, bill / least_bill, product, outcome.submissions)

    rows = {WHOLE: whole, FLEXIBLE: flexible, ONE_CORE: replace(whole, cores=1, most_jobs=64)}
    found = {name: figures(rehearse(workflow, each, Default())) for name, each in rows.items()}
    for name, factor in HISTORIES.items():
        unlimited = replace(flexible, walltime=flexible.walltime * max(1, factor))
        history = learn(scaled(workflow, factor), unlimited, Default())
        found[name] = figures(rehearse(workflow, flexible, Default(), history))
    return found


def report(title: str, cases: Sequence[dict[str, Figures]]) -> dict[str, Figures]:
    print(f"\n{title}, as geometric means over {len(cases)} cases.\n")
    print("| | Time over bound | Bill over bound | Product over the base rule's | Worst | Jobs |")
    print("|---|---|---|---|---|---|")
    means = {}
    for name in (WHOLE, FLEXIBLE, *HISTORIES, ONE_CORE):
        columns = zip(*(case[name] for case in cases), strict=True)
        means[name] = time, bill, product, jobs = Figures(*map(geometric_mean, columns))
        worst = max(case[name].product for case in cases)
        print(f"| {name} | {time:.3f} | {bill:.2f} | {product:.3f} | {worst:.2f} | {jobs:.1f} |")
    return means


def misses(means: dict[str, Figures], cases: Sequence[dict[str, Figures]]) -> list[str]:
    figures = [
        (f"{name}, {field}", figure, bar)
        for name, bars in BARS.items()
        for field, figure, bar in zip(Figures._fields, means[name], bars, strict=False)
    ]
    figures += [
        (f"{WHOLE}, worst", max(case[WHOLE].product for case in cases), WORST_BAR),
        ("Submissions", means[FLEXIBLE].submissions / means[ONE_CORE].submissions, SUBMISSIONS_BAR),
        *((n, means[n].product / means[FLEXIBLE].product, WRONG_HISTORY_BAR) for n in HISTORIES),
    ]
    return [
        f"{name}: {figure:.3f} ({bar})" for name, figure, bar in figures if bar and figure > bar
    ]


@click.command(help=__doc__)
@click.argument("paths", nargs=-1, required=True)
@click.option("--queue-log", help="Also run behind the jobs of this SWF log, with backfilling.")
def main(paths: Sequence[str], queue_log: str | None) -> None:
    paths = sorted(paths, key=lambda path: Path(path).name)
    with ProcessPoolExecutor() as pool:

        def on(partitions: Sequence[Partition]) -> list[dict[str, Figures]]:
            calls = [functools.partial(measure, p, each) for p in paths for each in partitions]
            return [future.result() for future in [pool.submit(call) for call in calls]]

        cases = on([Partition(queue_wait=wait) for wait in QUEUE_WAITS])
        missed = misses(report("With fixed waits", cases), cases)
        if queue_log:
            log = read_queue_log(queue_log)
            starts = [log.jobs[int(share * len(log.jobs))].submitted for share in PLACES_IN_LOG]
            busy = [Partition(walltime=WALLTIME, queue_log=log, queue_start=s) for s in starts]
            report(f"Behind the jobs of {Path(queue_log).name}", on(busy))
    print("".join(f"\nMissed: {each}" for each in missed))
    sys.exit(bool(missed))


if __name__ == "__main__":
    main()
