"""``tidemill geo``. NumPy and the other extras are imported only when a command runs."""

import contextlib
import json
import os
import shlex
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import click
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

from tidemill.cli.errors import BadInput
from tidemill.cli.help_text import Group
from tidemill.cli.serving import one_line_errors
from tidemill.client.client import Client
from tidemill.cluster.batch.slurm import SlurmCluster
from tidemill.config.text import printable, quote
from tidemill.model.errors import CancelledError, KilledWorker
from tidemill.model.extras import require
from tidemill.model.wording import counted
from tidemill.runtime.machine import core_count

_SEED = click.IntRange(0, 2**63)
_PLAIN_PROGRESS_LINES = 50


def _inputs(function: Callable[..., None]) -> Callable[..., None]:
    for option in (
        click.option(
            "--workflow",
            "workflows",
            metavar="FILE",
            multiple=True,
            help="A workflow in WfFormat 1.5 or 1.6, with file sizes. May be repeated. By default, "
            "workflows are generated from three WfCommons recipes.",
        ),
        click.option(
            "--prices",
            metavar="CSV",
            help="Electricity prices per MWh, with a row for each hour and a column for each zone. "
            "By default, those of the system.",
        ),
        click.option(
            "--system",
            metavar="YAML",
            help="A description of the data centres. By default, four built-in ones.",
        ),
    ):
        function = option(function)
    return function


@click.group("geo", cls=Group)
def command() -> None:
    """Study planning by the price of electricity.

    These commands simulate workflows with deadlines on data centres whose prices change by the
    hour. They need the ``geo`` extra, and ``recipes`` to generate workflows.

    Example::

        tidemill geo compare --quick
    """


@command.command()
@click.option(
    "--quick",
    is_flag=True,
    help="Run only the smallest instances, with the tightest and the loosest deadlines.",
)
@click.option(
    "--seed",
    metavar="N",
    type=_SEED,
    default=9527,
    show_default=True,
    help="The seed from which the instances are drawn.",
)
@click.option(
    "--repeats",
    metavar="N",
    type=click.IntRange(1, 1000),
    help="How many instances to draw for each point of the grid: by default 2, or 1 with "
    "``--quick``.",
)
@click.option(
    "--fifths",
    metavar="N",
    type=click.IntRange(1, 5),
    help="Run only this many fifths of the grid, each a balanced sample of it. By default, all "
    "five.",
)
@_inputs
@click.option(
    "--planner",
    "planners",
    metavar="NAME",
    multiple=True,
    help="A planner to run: random, heft, dews, ecwsd, ecmws, ecmws-reserve, tidemill, or your "
    "own as ``module:Class``. May be repeated. By default, all the built-in ones.",
)
@click.option(
    "--weights",
    metavar="FILE",
    help="Weights for the ecmws planner, from ``tidemill geo train``. By default, those that "
    "come with Tidemill.",
)
@click.option(
    "--out",
    metavar="DIR",
    help="The folder for the results. By default, ``tidemill-geo-`` followed by a hash of the "
    "study.",
)
@click.option(
    "--workers",
    metavar="N",
    type=click.IntRange(1),
    help="The most workers to use. On this machine the default is one for each core.",
)
@click.option(
    "--slurm",
    is_flag=True,
    help="Run in Slurm jobs, as the settings under ``jobqueue.slurm`` describe them, instead of "
    "on this machine.",
)
@click.option(
    "--scheduler", metavar="ADDRESS", help="Run on the cluster that is already up at this address."
)
@click.option(
    "--json",
    "as_json",
    is_flag=True,
    help="Print each planner's totals as JSON instead of a table.",
)
def compare(
    out: str | None,
    workers: int | None,
    slurm: bool,
    scheduler: str | None,
    as_json: bool,
    **choices: Any,
) -> None:
    """Compare the electricity bills of several planners.

    Each planner gets the same instances: days of arriving workflows, drawn from a grid of kinds,
    numbers, sizes and deadlines. Tables and charts go into the output folder. If the study is
    stopped, the same command carries on where it left off.

    Examples::

        tidemill geo compare --quick
        tidemill geo compare --prices january.csv --planner tidemill
    """
    if scheduler and (slurm or workers):
        raise BadInput("--scheduler names a cluster as it is. Remove --slurm and --workers.")
    with _errors(), _printing_to_stderr() if as_json else contextlib.nullcontext():
        require("matplotlib", "geo", "The study")
        from tidemill.geo.study import report
        from tidemill.geo.study.design import design_study
        from tidemill.geo.study.records import Records
        from tidemill.geo.study.running import run_study

        study = design_study(**choices)
        for notice in study.notices:
            _say(notice)
        folder = Path(os.path.expanduser(out or f"tidemill-geo-{study.name}"))
        with Records(folder, study) as records:
            if records.rows:
                _say(f"Carrying on from {len(records.rows):,} runs in {folder}")
            if work := records.missing():
                _say(f"Making and running {counted(len(work), 'instance')}")
                with (
                    _client(slurm, scheduler, workers, len(work)) as client,
                    _progress(len(study.cells), len(study.cells) - len(work)) as advance,
                ):
                    for rows in run_study(client, study, work):
                        records.add(rows)
                        advance()
            totals = report.write(records.rows, folder)
    click.echo(json.dumps(totals) if as_json else report.as_text(totals))
    _say(f"The results are in {folder}")


@command.command()
@click.option(
    "--out",
    metavar="FILE",
    default="weights.npz",
    show_default=True,
    help="The file to write the weights to.",
)
@click.option(
    "--seed",
    metavar="N",
    type=_SEED,
    default=0,
    show_default=True,
    help="The seed for the training workflows and the first weights.",
)
@click.option(
    "--updates",
    metavar="N",
    type=click.IntRange(1),
    default=300,
    show_default=True,
    help="How often to update the policy. Each update learns from about 2,048 placed tasks.",
)
@click.option(
    "--discount",
    metavar="X",
    type=float,
    default=0.5,
    show_default=True,
    help="How much the next placement's reward counts (PPO's gamma), from 0 to below 1.",
)
@_inputs
def train(
    out: str,
    seed: int,
    updates: int,
    discount: float,
    system: str | None,
    prices: str | None,
    workflows: tuple[str, ...],
) -> None:
    """Train the ecmws planner on your own system or prices.

    Give the file that it writes to ``tidemill geo compare --weights``. Training needs the
    ``train`` extra; using the weights does not.

    Example::

        tidemill geo train --prices january.csv --out january.npz
    """
    if not 0 <= discount < 1:
        raise BadInput(f"--discount must be at least 0 and below 1, not {discount}.")
    path = Path(os.path.expanduser(out))
    words = ["tidemill", "geo", "train", "--seed", str(seed), "--updates", str(updates)]
    words += ["--discount", str(discount)]
    for flag, files in (("--system", [system]), ("--prices", [prices]), ("--workflow", workflows)):
        words += [word for file in files if file for word in (flag, file)]
    with _errors():
        _check_writable(path)
        from tidemill.geo.learning.weights import save_weights
        from tidemill.geo.study import grid
        from tidemill.geo.system_file import load_system
        from tidemill.geo.training import training

        places = load_system(system, prices)
        _say("Preparing workflows")
        pools = grid.pools_of_files(workflows) or {
            source: grid.make_pool(source, grid.Purpose.TRAINING, seed) for source in grid.SOURCES
        }
        weights = training.train(places, pools, seed, updates, discount, _say)
        weights.about["command"] = shlex.join(words)
        save_weights(weights, path)
    _say(f"The reserve rule alone has a validation cost of {weights.about['reserve_cost']:.4f}")
    _say(f"The weights are in {path}")


def _say(text: str) -> None:
    click.echo(printable(text), err=True)


@contextlib.contextmanager
def _errors() -> Iterator[None]:
    try:
        with one_line_errors():
            yield
    except (ImportError, KilledWorker, CancelledError) as error:
        raise click.ClickException(str(error)) from None


@contextlib.contextmanager
def _printing_to_stderr() -> Iterator[None]:
    """For what a user's planner prints, here or in a worker, from Python or not."""
    original = os.dup(1)
    os.dup2(2, 1)
    try:
        with contextlib.redirect_stdout(sys.stderr):
            yield
    finally:
        os.dup2(original, 1)
        os.close(original)


def _check_writable(path: Path) -> None:
    """Before training, so that a mistake costs none of it."""
    if path.is_dir():
        raise BadInput(f"--out {quote(str(path))} is a folder. Name a file, such as weights.npz.")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=path.parent).close()
    except OSError as error:
        raise BadInput(
            f"{quote(str(path))} cannot be written ({error.strerror}). Give another --out."
        ) from None


@contextlib.contextmanager
def _client(slurm: bool, address: str | None, workers: int | None, tasks: int) -> Iterator[Client]:
    if address:
        with Client(address) as client:
            yield client
    elif slurm:
        with SlurmCluster() as cluster:
            cluster.adapt(maximum=workers)
            with Client(cluster) as client:
                yield client
    else:
        count = min(workers or core_count(), tasks)
        with Client(n_workers=count, threads_per_worker=1, dashboard_address=None) as client:
            yield client


@contextlib.contextmanager
def _progress(total: int, done: int) -> Iterator[Callable[[], None]]:
    """A bar on a terminal, and a line now and then anywhere else."""
    console = Console(stderr=True)
    bar = Progress(*Progress.get_default_columns(), MofNCompleteColumn(), console=console)
    task = bar.add_task("Instances", total=total, completed=done)

    def advance() -> None:
        bar.advance(task)
        count = int(bar.tasks[0].completed)
        if not console.is_terminal and (total - count) % -(-total // _PLAIN_PROGRESS_LINES) == 0:
            _say(f"{count} of {total} instances")

    with bar if console.is_terminal else contextlib.nullcontext():
        yield advance
