"""The default policy against its baselines, in simulation: jobs of 4 cores, at most 16."""

import statistics
import sys
from pathlib import Path

from tidemill.config.units import format_duration
from tidemill.simulation.batch_system import Partition
from tidemill.simulation.rehearsal import Comparison, Outcome, compare
from tidemill.simulation.rules import every_rule
from tidemill.workflows.traces import read_trace

QUEUE_WAITS = (0, 30, 600)
MARGIN = 0.95
BAR = 0.75


def product(outcome: Outcome) -> float:
    return outcome.makespan * outcome.core_seconds


def winners(comparison: Comparison) -> list[str]:
    """The baselines that beat the default policy on both figures by more than 5%."""
    ours, *others = comparison.outcomes
    return [
        each.policy
        for each in others
        if each.makespan < MARGIN * ours.makespan and each.core_seconds < MARGIN * ours.core_seconds
    ]


def main(paths: list[str]) -> bool:
    print("Makespan in seconds, and core-seconds.\n")
    print("| Trace | Queue wait | Default | Base rule | Task count | Lower bounds | Beaten by |")
    print("|---|---|---|---|---|---|---|")
    comparisons = []
    for path in paths:
        workflow = read_trace(path)
        for wait in QUEUE_WAITS:
            comparisons.append(
                each := compare(workflow, Partition(queue_wait=wait), every_rule(16))
            )
            pairs = [*((o.makespan, o.core_seconds) for o in each.outcomes[:3]), each.lower_bounds]
            cells = [f"{makespan:,.0f}; {cost:,.0f}" for makespan, cost in pairs]
            name = Path(path).stem.split("-")[0]
            print(
                "|",
                " | ".join([name, format_duration(wait), *cells, ", ".join(winners(each))]),
                "|",
            )
    met = not any(map(winners, comparisons))
    print()
    for index, name in ((1, "base rule"), (2, "task-count rule")):
        theirs = [product(each.outcomes[index]) for each in comparisons]
        ours = [product(each.outcomes[0]) for each in comparisons]
        least = [each.lower_bounds[0] * each.lower_bounds[1] for each in comparisons]
        ratio, bound = (
            statistics.geometric_mean(figures) / statistics.geometric_mean(theirs)
            for figures in (ours, least)
        )
        print(
            f"Makespan x core-hours is {ratio:.2f} of the {name}'s (bar {BAR}, bound {bound:.2f})."
        )
        met &= ratio <= BAR
    return met


if __name__ == "__main__":
    sys.exit(not main(sys.argv[1:]))
