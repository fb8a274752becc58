"""``tidemill replay``"""

import bisect
import json
import math
from typing import Any

import click
from rich.console import Console, Group
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table
from rich.text import Text

from tidemill.cli.errors import BadInput
from tidemill.cli.help_text import Command
from tidemill.cli.serving import one_line_errors
from tidemill.config.text import printable
from tidemill.runtime.fast_loop import run_on_fast_loop
from tidemill.workflows.replay import Replay, replay
from tidemill.workflows.wfformat import read_workflow

_CHART_WIDTH = 60
_REFRESH_SECONDS = 0.1
_PLAIN_REFRESH_SECONDS = 5.0
_LONGEST_TASK_SECONDS = 365 * 86400


@click.command("replay", cls=Command)
@click.argument("trace")
@click.option(
    "--time-scale",
    metavar="X",
    type=float,
    default=1.0,
    show_default=True,
    help="Each task lasts its recorded time multiplied by this.",
)
@click.option(
    "--maximum",
    metavar="N",
    type=int,
    help="The most workers. By default, as many as the machine has room for.",
)
@click.option(
    "--json", "as_json", is_flag=True, help="Print the outcome as JSON instead of a chart."
)
def command(trace: str, time_scale: float, maximum: int | None, as_json: bool) -> None:
    """Replay a recorded workflow on this machine.

    TRACE is a workflow in WfFormat 1.5 or 1.6. Its graph runs on real workers of an adaptive
    local cluster, and a chart shows how their number follows the work. Each task only sleeps: the
    commands that the trace names are never run.

    Example::

        tidemill replay montage.json --time-scale 0.01 --maximum 8
    """
    if not 0 <= time_scale < math.inf:
        raise BadInput(f"--time-scale must be a number of zero or more, not {time_scale}.")
    if maximum is not None and maximum < 1:
        raise BadInput(f"--maximum must be at least 1, not {maximum}.")
    with one_line_errors():
        workflow = read_workflow(trace)
        if any(task.runtime * time_scale > _LONGEST_TASK_SECONDS for task in workflow.tasks):
            raise BadInput("A task would last more than a year. Lower --time-scale.")
        with _Progress(Console(stderr=True), quiet=as_json) as progress:
            record = run_on_fast_loop(replay(workflow, time_scale, maximum, progress.show))
    if as_json:
        click.echo(json.dumps(_summary(record)))
    else:
        console = Console()
        console.print(_view(record, console))


class _Progress(Live):
    """A live view on a terminal, and a line now and then anywhere else."""

    def __init__(self, console: Console, quiet: bool) -> None:
        super().__init__(console=console, transient=True, auto_refresh=False)
        self._quiet = quiet
        self._shown = 0.0

    def show(self, record: Replay) -> None:
        live = self.console.is_terminal
        if record.elapsed - self._shown < (_REFRESH_SECONDS if live else _PLAIN_REFRESH_SECONDS):
            return
        self._shown = record.elapsed
        if live:
            self.update(_view(record, self.console), refresh=True)
        elif not self._quiet:
            done = f"{len(record.runs)} of {len(record.workflow.tasks)} tasks"
            click.echo(f"{record.elapsed:.0f} s: {done}, {record.workers[-1][1]} workers", err=True)


def _summary(record: Replay) -> dict[str, Any]:
    return {
        "name": record.workflow.name,
        "tasks": len(record.workflow.tasks),
        "completed": len(record.runs),
        "executions": record.executions,
        "makespan_s": record.makespan,
        "peak_workers": record.peak_workers,
        "final_workers": record.workers[-1][1],
        "worker_seconds": record.worker_seconds,
        "busy_seconds": record.busy_seconds,
        "workers_over_time": record.workers,
        "runs": record.runs,
    }


def _view(record: Replay, console: Console) -> Group:
    done, total = len(record.runs), len(record.workflow.tasks)
    width = max(10, min(_CHART_WIDTH, console.width - 30))
    bars = " .:-=+*#" if console.options.ascii_only else " ▁▂▃▄▅▆▇█"
    table = Table.grid(padding=(0, 2))
    table.add_row("Tasks", ProgressBar(total, done, width), f"{done} of {total}")
    table.add_row(
        "Workers",
        Text(_chart(record, width, bars), style="cyan"),
        f"{record.workers[-1][1]} now, peak {record.peak_workers}",
    )
    table.add_row("", f"0 s{f'{record.elapsed:.1f} s':>{width - 3}}", "")
    use = f"{record.busy_seconds:.1f} of {record.worker_seconds:.1f} worker-seconds were busy"
    title = Text(printable(record.workflow.name), style="bold")
    return Group(title, table, Text(f"Makespan {record.makespan:.2f} s; {use}."))


def _chart(record: Replay, width: int, bars: str) -> str:
    """The most workers in each slice of the time so far."""
    times = [when for when, _ in record.workers]
    columns = []
    for column in range(width):
        first = bisect.bisect(times, record.elapsed * column / width) - 1
        last = bisect.bisect(times, record.elapsed * (column + 1) / width)
        count = max(count for _, count in record.workers[first:last])
        columns.append(bars[math.ceil(count / max(1, record.peak_workers) * (len(bars) - 1))])
    return "".join(columns)
