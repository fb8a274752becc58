"""Draws docs/images/scaling.png: one graph under the base rule and under the default policy."""

import itertools
import struct

from matplotlib.figure import Figure

from tidemill.adaptive.pools import MAIN
from tidemill.scheduler.core.state import Rules
from tidemill.simulation.batch_system import Partition
from tidemill.simulation.cluster import SimulatedCluster
from tidemill.simulation.rules import Base, Default, Rule
from tidemill.simulation.site import Site
from tidemill.simulation.workers import Result

PARTITION = Partition(cores=4, most_jobs=8, queue_wait=60)
STAGES = [("wide", 32, 90), ("short", 1, 30), ("wide", 32, 90), ("long", 1, 240), ("wide", 32, 90)]
TIMED = {"short": 30, "long": 240}
SECONDS = struct.Struct("d")


def timeline(rule: Rule) -> list[tuple[float, int, int, int]]:
    """For each second until the work is done: cores that are busy, billed and asked for."""
    cluster = SimulatedCluster(
        lambda payload, _: Result(*SECONDS.unpack(payload), b"."),
        Rules(durations=TIMED),
        check_invariants=False,
    )
    keys, numbers = [], itertools.count()
    for kind, count, seconds in STAGES:
        inputs, keys = keys, list(itertools.islice(numbers, count))
        cluster.submit([(key, SECONDS.pack(seconds), inputs) for key in keys], kind)
    jobs, rows = Site(cluster, {MAIN: PARTITION}, rule).jobs.alive.values(), []
    while not all(key in cluster.outcomes for key in keys):
        cluster.clock.advance(1)
        busy = sum(worker.live_runs for worker in cluster.state.roster.workers.values())
        billed = PARTITION.cores * sum(job.started is not None for job in jobs)
        rows.append((cluster.clock.now / 60, busy, billed, PARTITION.cores * len(jobs)))
    return rows


def main() -> None:
    figure = Figure((8.5, 4.6), layout="constrained")
    top, bottom = figure.subplots(2, sharex=True)
    for axes, rule, title in ((top, Base(), "Base rule"), (bottom, Default(), "Default policy")):
        minutes, busy, billed, asked = zip(*timeline(rule), strict=True)
        axes.fill_between(minutes, asked, step="post", color="#dddddd", label="in the queue")
        axes.fill_between(minutes, billed, step="post", color="#e8a15c", label="idle")
        axes.fill_between(minutes, busy, step="post", color="#0b6e99", label="busy")
        cost = f"{minutes[-1]:.1f} minutes, {sum(billed) / 3600:.1f} core-hours"
        axes.set_title(f"{title}: {cost}", loc="left", fontsize="medium")
        axes.set(ylabel="Cores", ylim=(0, 46), yticks=(0, 16, 32), xlim=(0, 13.5))
        axes.spines[["top", "right"]].set_visible(False)
    notes = {0.1: "asks early for\nuntimed tasks", 2.3: "holds through\na short stage"}
    notes |= {4.6: "lets go for\na long one", 7.3: "asks ahead\nof the next"}
    for minute, text in notes.items():
        bottom.text(minute, 34, text, fontsize="small")
    bottom.set_xlabel("Minutes")
    bottom.legend(frameon=False, loc="center right")
    figure.savefig("docs/images/scaling.png", dpi=110)


if __name__ == "__main__":
    main()
