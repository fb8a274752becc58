"""From zero workers and back, with ``adapt(minimum=0, maximum=8)`` and nothing else, beside dask.

Each case has a new cluster, in a process of its own. Worker-seconds count from when a worker is
asked for until it has gone, so they include its start.
"""

import asyncio
import importlib
import json
import statistics
import subprocess
import sys
import time
from collections.abc import Awaitable, Callable
from typing import Any, NamedTuple

import click

MAXIMUM = 8
TIME_BAR, COST_BAR = 1.15, 1.6
SAMPLE_SECONDS = 0.01
SYSTEMS = ("tidemill", "distributed")


def nap(seconds: float, *_: object) -> float:
    time.sleep(seconds)
    return seconds


async def flat(client: Any, count: int, seconds: float) -> None:
    if await client.gather(client.map(nap, [seconds] * count, pure=False)) != [seconds] * count:
        sys.exit("The results are wrong.")


async def bursts(client: Any) -> None:
    for pause in (0, 6, 6):
        await asyncio.sleep(pause)
        await flat(client, 32, 0.5)


async def hourglass(client: Any) -> None:
    middle = client.submit(nap, 6, client.map(nap, [1] * 32, pure=False))
    await client.gather(client.map(nap, [1] * 32, [middle] * 32, pure=False))


class Case(NamedTuple):
    run: Callable[[Any], Awaitable[None]]
    ideal: float
    work: float
    lead: float = 0  # If set, the bar is to be this many times as fast as dask.


CASES = {
    "One empty task": Case(lambda client: flat(client, 1, 0), 0, 0, lead=5),
    "64 x 1 s": Case(lambda client: flat(client, 64, 1), 8, 64),
    "8 x 10 s, never seen before": Case(lambda client: flat(client, 8, 10), 10, 80),
    "3 bursts of 32 x 0.5 s, 6 s apart": Case(bursts, 18, 48),
    "32 x 1 s, one of 6 s, 32 x 1 s": Case(hourglass, 14, 70),
    "5,000 x 1 ms": Case(lambda client: flat(client, 5000, 0.001), 0.625, 5, lead=8),
}


async def measure(system: str, case: Case) -> tuple[float, float]:
    api = importlib.import_module(system)
    options = {"n_workers": 0, "threads_per_worker": 1, "dashboard_address": None}
    async with (
        api.LocalCluster(**options, silence_logs=50, asynchronous=True) as cluster,
        api.Client(cluster, asynchronous=True) as client,
    ):

        async def timed() -> float:
            began = time.perf_counter()
            await case.run(client)
            return time.perf_counter() - began

        cluster.adapt(minimum=0, maximum=MAXIMUM)
        work, worker_seconds, then = asyncio.create_task(timed()), 0.0, time.perf_counter()
        while not work.done() or cluster.workers:
            await asyncio.sleep(SAMPLE_SECONDS)
            now = time.perf_counter()
            worker_seconds, then = worker_seconds + len(cluster.workers) * (now - then), now
        return work.result(), worker_seconds


def in_a_process(system: str, title: str) -> list[float]:
    command = [sys.executable, "-m", "benchmarks.adaptive.scaling", "--trial", system, title]
    return json.loads(
        subprocess.run(command, stdout=subprocess.PIPE, check=True, timeout=600).stdout
    )


def verdict(case: Case, ours: list[float], theirs: list[float]) -> tuple[str, bool]:
    if case.lead:
        lead = theirs[0] / ours[0]
        return f"{lead:.1f}x as fast as dask ({case.lead:g}x)", lead >= case.lead
    slower, dearer = ours[0] / case.ideal, ours[1] / case.work
    text = f"{slower:.2f}x the ideal ({TIME_BAR}), {dearer:.2f}x the work ({COST_BAR})"
    return text, slower <= TIME_BAR and dearer <= COST_BAR


@click.command(help=__doc__)
@click.option("--runs", type=click.IntRange(1), default=1, show_default=True)
@click.option("--trial", nargs=2, hidden=True)
def main(runs: int, trial: tuple[str, str] | None) -> None:
    if trial:
        print(json.dumps(asyncio.run(measure(trial[0], CASES[trial[1]]))))
        return
    print("| Work | Ideal | Tidemill: time, worker-seconds | dask | Reached (bar) |")
    print("|---|---|---|---|---|")
    all_met = True
    for title, case in CASES.items():
        samples = [[in_a_process(system, title) for system in SYSTEMS] for _ in range(runs)]
        ours, theirs = (
            [statistics.median(figure) for figure in zip(*each, strict=True)]
            for each in zip(*samples, strict=True)
        )
        text, met = verdict(case, ours, theirs)
        figures = " | ".join(f"{seconds:.3g} s, {cost:.3g}" for seconds, cost in (ours, theirs))
        print(
            f"| {title} | {case.ideal:.2g} s | {figures} | {text}{'' if met else ': **missed**'} |",
            flush=True,
        )
        all_met &= met
    sys.exit(not all_met)


if __name__ == "__main__":
    main()
