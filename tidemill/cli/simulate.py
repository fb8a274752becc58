"""``tidemill simulate``"""

import json
import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click
from rich.console import Console
from rich.table import Table
from rich.text import Text

from tidemill.cli.errors import BadInput
from tidemill.cli.serving import one_line_errors
from tidemill.config.text import printable, quote
from tidemill.config.units import format_duration, parse_duration
from tidemill.model.wording import counted
from tidemill.simulation import plot, rules
from tidemill.simulation.batch_system import Partition
from tidemill.simulation.rehearsal import Comparison, Outcome, check_fit, compare, scaled
from tidemill.workflows.traces import read_trace

_LOCAL_LAUNCH_SECONDS = 0.05
_MOST_CORES = 100_000


@click.command("simulate")
@click.argument("trace")
@click.option(
    "--queue-wait",
    multiple=True,
    help="Time that each job queues. Repeat it, or use commas, to compare.  [default: 0]",
)
@click.option("--walltime", help="The limit of each job, such as 2h.  [default: none]")
@click.option(
    "--policy",
    multiple=True,
    help="default, base, task-count, fixed or fixed-N. May be repeated.  [default: all]",
)
@click.option("--cores", type=click.IntRange(1), help="Of each job.  [default: 4]")
@click.option("--maximum-jobs", type=click.IntRange(1), default=16, show_default=True)
@click.option("--launch", help="From a job's start until its workers connect.  [default: 1s]")
@click.option("--local", is_flag=True, help="A LocalCluster: each job is one quick process.")
@click.option(
    "--time-scale", type=float, default=1.0, show_default=True, help="Multiplies the trace's times."
)
@click.option("--first", type=click.IntRange(1), help="Take only this many jobs of a job log.")
@click.option(
    "--plot",
    "picture",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Write a picture: .png, .svg or .pdf.",
)
@click.option("--json", "as_json", is_flag=True, help="Print the figures as JSON.")
def command(
    trace: str, time_scale: float, picture: Path | None, as_json: bool, **given: Any
) -> None:
    """Rehearse a TRACE on a virtual clock: makespan against core-hours, for several policies.

    TRACE is a WfFormat graph or an SWF job log. Nothing is run or submitted.
    """
    if not 0 <= time_scale < math.inf:
        raise BadInput(f"--time-scale must be a number of zero or more, not {time_scale}.")
    with one_line_errors():
        partitions = _partitions(**given)
        chosen = _rules(_items(given["policy"]), given["maximum_jobs"])
        figure = _new_figure(picture) if picture else None
        workflow = scaled(read_trace(trace, given["first"]), time_scale)
        check_fit(workflow, partitions[0])
        with Console(stderr=True).status("Simulating") as status:
            comparisons = [compare(workflow, each, chosen, status.update) for each in partitions]
        name = printable(workflow.name)
        if as_json:
            cases = [_as_json(each) for each in comparisons]
            click.echo(
                json.dumps({"name": workflow.name, "tasks": len(workflow.tasks), "cases": cases})
            )
        else:
            console = Console()
            console.print(Text(f"{name}: {counted(len(workflow.tasks), 'task')}", style="bold"))
            for each in comparisons:
                console.print("", _heading(each.partition), _table(each), sep="\n")
        if figure is not None:
            plot.draw(figure, name, comparisons)
            figure.savefig(picture, dpi=120)


def _items(values: Sequence[str]) -> list[str]:
    return [item.strip() for value in values for item in value.split(",") if item.strip()]


def _duration(flag: str, text: str) -> float:
    try:
        return parse_duration(text)
    except ValueError as error:
        raise BadInput(f"{flag}: {error}") from None


def _partitions(
    queue_wait: Sequence[str],
    walltime: str | None,
    cores: int | None,
    maximum_jobs: int,
    launch: str | None,
    local: bool,
    **_: Any,
) -> list[Partition]:
    cores = cores or (1 if local else 4)
    if cores * maximum_jobs > _MOST_CORES:
        raise BadInput(f"At most {_MOST_CORES:,} cores can be simulated. Lower --maximum-jobs.")
    usual_launch = _LOCAL_LAUNCH_SECONDS if local else Partition.launch
    start = usual_launch if launch is None else _duration("--launch", launch)
    limit = math.inf if walltime is None else _duration("--walltime", walltime)
    waits = [_duration("--queue-wait", each) for each in _items(queue_wait)] or [0.0]
    return [Partition(cores, maximum_jobs, wait, start, limit, is_local=local) for wait in waits]


def _rules(names: Sequence[str], most_jobs: int) -> list[rules.Rule]:
    every = rules.every_rule(most_jobs)
    chosen: list[rules.Rule] = []
    for name in (each.lower().replace("_", "-") for each in names):
        size = re.fullmatch(r"fixed[-:=](\d{1,9})", name)
        if size and 1 <= int(size[1]) <= most_jobs:
            chosen.append(rules.fixed(int(size[1])))
        elif found := [
            each for each in every if name in (each.name, each.name.split("-")[0], "all")
        ]:
            chosen += found
        else:
            raise BadInput(
                f"There is no policy {quote(name)}. Give default, base, task-count, fixed, "
                f"or fixed-N for N jobs, from 1 to {most_jobs}."
            )
    return list(dict.fromkeys(chosen)) or every


def _new_figure(picture: Path) -> Any:
    """Before the simulation, so that a mistake costs none of it."""
    if picture.suffix.lower() not in (".png", ".svg", ".pdf") or not picture.parent.is_dir():
        raise BadInput("--plot must name a .png, .svg or .pdf file in a folder that exists.")
    try:
        return plot.new_figure()
    except ImportError as error:
        raise BadInput(str(error)) from None


def _heading(partition: Partition) -> str:
    limit = f", walltime {format_duration(partition.walltime)}" * (partition.walltime < math.inf)
    return (
        f"At most {counted(partition.most_jobs, 'job')} of {counted(partition.cores, 'core')}, "
        f"queue wait {format_duration(partition.queue_wait)}{limit}"
    )


def _table(comparison: Comparison) -> Table:
    def hours(core_seconds: float | None) -> str:
        if core_seconds is None:
            return ""
        return (
            f"{core_seconds / 3600:,.0f}" if core_seconds > 3.6e5 else f"{core_seconds / 3600:.3g}"
        )

    table = Table("Policy", box=None, pad_edge=False)
    for title in ("Makespan", "Core-hours", "If left open", "Mean delay", "Jobs", "Peak"):
        table.add_column(title, justify="right")
    for each in comparison.outcomes:
        table.add_row(
            each.policy + (f" ({each.failed} failed)" if each.failed else ""),
            format_duration(each.makespan),
            hours(each.core_seconds),
            hours(each.core_seconds_left_open),
            format_duration(each.mean_delay),
            str(each.jobs),
            str(each.peak_jobs),
            style="bold" if each.policy == "default" else None,
        )
    makespan, core_seconds = comparison.lower_bounds
    table.add_row("lower bound", format_duration(makespan), hours(core_seconds), style="dim")
    return table


def _as_json(comparison: Comparison) -> dict[str, Any]:
    def figures(outcome: Outcome) -> dict[str, Any]:
        left_open = outcome.core_seconds_left_open
        return {
            "makespan_s": outcome.makespan,
            "core_hours": outcome.core_seconds / 3600,
            "core_hours_if_left_open": left_open and left_open / 3600,
            "worker_seconds": outcome.worker_seconds,
            "mean_delay_s": outcome.mean_delay,
            "jobs": outcome.jobs,
            "peak_jobs": outcome.peak_jobs,
            "failed": outcome.failed,
        }

    makespan, core_seconds = comparison.lower_bounds
    return {
        "queue_wait_s": comparison.partition.queue_wait,
        "lower_bounds": {"makespan_s": makespan, "core_hours": core_seconds / 3600},
        "policies": {outcome.policy: figures(outcome) for outcome in comparison.outcomes},
    }
