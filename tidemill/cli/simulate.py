"""``tidemill simulate``"""

import dataclasses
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
from tidemill.cli.help_text import Command
from tidemill.cli.serving import one_line_errors
from tidemill.config.schema import PREFERENCES
from tidemill.config.text import printable, quote
from tidemill.config.units import format_duration, parse_duration
from tidemill.model.wording import counted
from tidemill.simulation import plot, rules
from tidemill.simulation.batch_system import Partition
from tidemill.simulation.rehearsal import Comparison, Outcome, check_fit, compare, scaled
from tidemill.workflows.swf import QueueLog, read_queue_log
from tidemill.workflows.traces import read_trace

_LOCAL_LAUNCH_SECONDS = 0.05
_MOST_CORES = 100_000


@click.command("simulate", cls=Command)
@click.argument("trace")
@click.option(
    "--queue-wait",
    metavar="DURATION",
    multiple=True,
    help="How long each job waits in the queue, by default not at all. To compare several waits, "
    "repeat the option or use commas.",
)
@click.option(
    "--queue-log",
    metavar="FILE",
    help="A job log in SWF, whose jobs compete with yours for its machine, with backfilling. A "
    "job's wait then depends on its cores and its walltime. It comes on top of ``--queue-wait``.",
)
@click.option(
    "--queue-start",
    metavar="DURATION",
    help="How far into that log your run begins, such as 3d. By default, at its middle job.",
)
@click.option(
    "--walltime",
    metavar="DURATION",
    help="The time limit of each job, such as 2h. By default there is none.",
)
@click.option(
    "--policy",
    metavar="NAME",
    multiple=True,
    help="A scaling policy to try; by default, all of them. May be repeated. ``default`` is "
    "Tidemill's own. ``base`` is dask's, which aims to finish the ready tasks in 5 s. "
    "``task-count`` is Parsl's, with a worker for each ready task and 2 minutes of idling. "
    "``fixed-N`` keeps N jobs, and ``fixed`` tries several such sizes.",
)
@click.option(
    "--cores",
    metavar="N",
    type=click.IntRange(1),
    help="The cores of each job, by default 4. Each core is one worker.",
)
@click.option(
    "--min-cores",
    metavar="N",
    type=click.IntRange(1),
    help="Let the default policy size each job to its work, from this many cores up. The other "
    "policies and the lower bounds keep whole jobs.",
)
@click.option(
    "--prefer",
    metavar="AIM",
    type=click.Choice(PREFERENCES, case_sensitive=False),
    default="balanced",
    show_default=True,
    help="With ``time`` the default policy finishes sooner, and with ``cost`` it pays less.",
)
@click.option(
    "--with-history",
    is_flag=True,
    help="Run the default policy once to learn durations and waits, and report its second run. "
    "Without this it knows nothing. Your own history is never read or changed.",
)
@click.option(
    "--maximum-jobs",
    metavar="N",
    type=click.IntRange(1),
    default=16,
    show_default=True,
    help="The most jobs at one time. Smaller ones count in proportion.",
)
@click.option(
    "--launch",
    metavar="DURATION",
    help="The time from a job's start until its workers connect, by default 1 s. It counts in "
    "the core-hours.",
)
@click.option(
    "--local",
    is_flag=True,
    help="Simulate a LocalCluster: by default each job then has one core and launches in 50 ms.",
)
@click.option(
    "--time-scale",
    metavar="X",
    type=float,
    default=1.0,
    show_default=True,
    help="Multiply all times in the trace by this.",
)
@click.option(
    "--first",
    metavar="N",
    type=click.IntRange(1),
    help="Take only the first N jobs of a job log. By default all are taken.",
)
@click.option(
    "--plot",
    "picture",
    metavar="FILE",
    type=click.Path(dir_okay=False, path_type=Path),
    help="Also draw the results in a .png, .svg or .pdf file. This needs the ``plot`` extra.",
)
@click.option(
    "--json", "as_json", is_flag=True, help="Print the figures as JSON instead of tables."
)
def command(
    trace: str, time_scale: float, picture: Path | None, as_json: bool, **given: Any
) -> None:
    """Compare scaling policies on a recorded workflow.

    TRACE is a workflow in WfFormat, as ``cluster.trace`` writes it, a campaign's folder, or a job
    log in the Standard Workload Format (SWF). The real scheduler works through it on a virtual
    clock, so nothing is run or submitted.

    For each policy it prints the time until the last task ends (the makespan) and the core-hours
    spent by then. "If left open" counts on until the policy lets the last job go. "Mean delay" is
    how long a task spends not running after its submission. "Jobs" is their total number, and
    "Peak" the most at one time.

    Example::

        tidemill simulate montage.json --queue-wait 0,30s,10m --plot out.png
    """
    if not 0 <= time_scale < math.inf:
        raise BadInput(f"--time-scale must be a number of zero or more, not {time_scale}.")
    with one_line_errors():
        partitions = _partitions(**given)
        chosen = _rules(_items(given["policy"]), given["maximum_jobs"], given["prefer"])
        figure = _new_figure(picture) if picture else None
        workflow = scaled(read_trace(trace, given["first"]), time_scale)
        check_fit(workflow, partitions[0])
        with Console(stderr=True).status("Simulating") as status:
            comparisons = [
                compare(workflow, each, chosen, status.update, given["with_history"])
                for each in partitions
            ]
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
    min_cores: int | None,
    queue_log: str | None,
    queue_start: str | None,
    **_: Any,
) -> list[Partition]:
    cores = cores or (1 if local else 4)
    if cores * maximum_jobs > _MOST_CORES:
        raise BadInput(f"At most {_MOST_CORES:,} cores can be simulated. Lower --maximum-jobs.")
    if min_cores is not None and min_cores > cores:
        raise BadInput(f"--min-cores {min_cores} is more than a job's {cores} cores. Lower it.")
    usual_launch = _LOCAL_LAUNCH_SECONDS if local else Partition.launch
    start = usual_launch if launch is None else _duration("--launch", launch)
    limit = math.inf if walltime is None else _duration("--walltime", walltime)
    waits = [_duration("--queue-wait", each) for each in _items(queue_wait)] or [0.0]
    partition = Partition(cores, maximum_jobs, 0, start, limit, is_local=local, min_cores=min_cores)
    if queue_log is not None:
        partition = _in_queue(partition, read_queue_log(queue_log), queue_start)
    elif queue_start is not None:
        raise BadInput("--queue-start is a time in a queue log. Give --queue-log too.")
    return [dataclasses.replace(partition, queue_wait=wait) for wait in waits]


def _in_queue(partition: Partition, log: QueueLog, start: str | None) -> Partition:
    middle, last = log.jobs[len(log.jobs) // 2].submitted, log.jobs[-1].submitted
    seconds = middle if start is None else _duration("--queue-start", start)
    if seconds > last:
        raise BadInput(f"The queue log ends after {format_duration(last)}. Lower --queue-start.")
    return dataclasses.replace(partition, queue_log=log, queue_start=seconds)


def _rules(names: Sequence[str], most_jobs: int, prefer: str) -> list[rules.Rule]:
    every = rules.every_rule(most_jobs, prefer)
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
    smaller = f", or smaller ones down to {partition.min_cores}" * bool(partition.min_cores)
    behind = " and then behind other users' jobs" * (partition.queue_log is not None)
    return (
        f"At most {counted(partition.most_jobs, 'job')} of {counted(partition.cores, 'core')}"
        f"{smaller}, queue wait {format_duration(partition.queue_wait)}{behind}{limit}"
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
    table.add_row(
        "whole-job bound" if comparison.partition.min_cores else "lower bound",
        format_duration(makespan),
        hours(core_seconds),
        style="dim",
    )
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
            "submissions": outcome.submissions,
            "peak_jobs": outcome.peak_jobs,
            "failed": outcome.failed,
        }

    makespan, core_seconds = comparison.lower_bounds
    return {
        "queue_wait_s": comparison.partition.queue_wait,
        "lower_bounds": {"makespan_s": makespan, "core_hours": core_seconds / 3600},
        "policies": {outcome.policy: figures(outcome) for outcome in comparison.outcomes},
    }
