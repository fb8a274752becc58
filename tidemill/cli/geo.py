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
            help="A WfFormat file to use in place of the recipes. May be repeated.",
        ),
        click.option("--prices", metavar="CSV", help="Hourly prices per MWh, a column a zone."),
        click.option("--system", metavar="YAML", help="The data centres, if not the default four."),
    ):
        function = option(function)
    return function


@click.group("geo")
def command() -> None:
    """Plan workflows over data centres, for their deadlines and the lowest electricity bill."""


@command.command()
@click.option("--quick", is_flag=True, help="Only the smallest cells, with the extremes of rho.")
@click.option("--seed", metavar="N", type=_SEED, default=9527, show_default=True)
@click.option(
    "--repeats", metavar="N", type=click.IntRange(1, 1000), help="[default: 2, or 1 if quick]"
)
@click.option(
    "--fifths",
    metavar="N",
    type=click.IntRange(1, 5),
    help="Run only this many balanced fifths of the full grid.",
)
@_inputs
@click.option(
    "--planner",
    "planners",
    metavar="NAME",
    multiple=True,
    help="A built-in planner, or your own as module:Class. May be repeated.  [default: built-in]",
)
@click.option("--weights", metavar="FILE", help="For ecmws, from `tidemill geo train`.")
@click.option("--out", metavar="DIR", help="Results go here.  [default: tidemill-geo-STUDY]")
@click.option("--workers", metavar="N", type=click.IntRange(1), help="The most workers.")
@click.option("--slurm", is_flag=True, help="Run in Slurm jobs, shaped by jobqueue.slurm.")
@click.option("--scheduler", metavar="ADDRESS", help="Run on a cluster that is already up.")
@click.option("--json", "as_json", is_flag=True, help="Print each planner's totals as JSON.")
def compare(
    out: str | None,
    workers: int | None,
    slurm: bool,
    scheduler: str | None,
    as_json: bool,
    **choices: Any,
) -> None:
    """Run the planners on a grid of instances, and report their bills.

    The same command again carries on where it stopped.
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
@click.option("--out", metavar="FILE", default="weights.npz", show_default=True)
@click.option("--seed", metavar="N", type=_SEED, default=0, show_default=True)
@click.option(
    "--updates",
    metavar="N",
    type=click.IntRange(1),
    default=300,
    show_default=True,
    help="Of the policy, each from about 2,048 placements.",
)
@click.option(
    "--discount",
    metavar="X",
    type=float,
    default=0.5,
    show_default=True,
    help="PPO's gamma: the weight of the next placement's reward.",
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
    """Train ECMWS's embeddings and policy, and save them for `compare --weights`."""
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
