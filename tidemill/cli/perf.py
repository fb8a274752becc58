"""``tidemill perf``"""

import ast
import json
import os
import runpy
import sys
from pathlib import Path
from typing import Any

import click

from tidemill.cli.errors import BadInput
from tidemill.cli.help_text import Command
from tidemill.cli.serving import one_line_errors
from tidemill.client.client import Client
from tidemill.cluster.base import Cluster
from tidemill.cluster.local import LocalCluster
from tidemill.config.settings import load
from tidemill.config.text import printable, quote
from tidemill.config.units import parse_duration
from tidemill.model.errors import CancelledError, KilledWorker, Unschedulable
from tidemill.model.resources import parse_needs
from tidemill.workflows.throughput import Round, measure


@click.command("perf", cls=Command)
@click.option(
    "--config",
    "file",
    metavar="FILE",
    help="The cluster to measure: a .py file that defines ``config`` as a cluster or "
    "``fresh_config()`` to return one, or a YAML file of settings for a local cluster. By "
    "default, a local cluster with your usual settings.",
)
@click.option(
    "--resources",
    metavar="DICT",
    help="What each task asks for, such as ``'{\"cores\": 1}'``. By default, nothing.",
)
@click.option(
    "--time",
    "duration",
    metavar="DURATION",
    default="120",
    show_default=True,
    help="How long the last round should take, in seconds or as text such as 2m.",
)
@click.option(
    "--json",
    "as_json",
    is_flag=True,
    help="Print the outcome as JSON. The rounds are then reported on stderr.",
)
def command(file: str | None, resources: str | None, duration: str, as_json: bool) -> None:
    """Measure how many empty tasks a second a cluster runs.

    It starts with a round of 10 tasks, checks every result, and makes the rounds larger until one
    takes about as long as ``--time``. The figure is that of the longest round. A cluster that has
    no workers is made adaptive.

    Examples::

        tidemill perf --time 10
        tidemill perf --config my_cluster.py
    """
    with one_line_errors():
        needs, seconds = _parse_resources(resources), _parse_time(duration)
        rounds = []
        with _cluster_from(file) as cluster, Client(cluster) as client:
            if not cluster.plan and not cluster.observed and cluster._adaptive is None:
                cluster.adapt()
            try:
                for number, finished in enumerate(measure(client, seconds, needs), 1):
                    rounds.append(_fields(finished))
                    click.echo(_line(number, finished), err=as_json)
            except Unschedulable as error:
                raise BadInput(str(error)) from None
            except (KilledWorker, CancelledError) as error:
                raise click.ClickException(str(error)) from None
    sustained = max(rounds, key=lambda each: each["run_time_s"])["tasks_per_second"]
    if as_json:
        click.echo(json.dumps({"tasks_per_second": sustained, "rounds": rounds}))
    else:
        click.echo(f"Sustained: {sustained:,.0f} tasks a second.")


def _parse_time(text: str) -> float:
    try:
        if (seconds := parse_duration(text)) > 0:
            return seconds
    except ValueError:
        pass
    raise BadInput(f"--time must be a number of seconds above zero, not {quote(text)}.")


def _parse_resources(text: str | None) -> Any:
    if text is None:
        return None
    try:
        resources = ast.literal_eval(text.strip())
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        resources = None
    if not isinstance(resources, dict):
        raise BadInput(
            f'--resources takes a literal dict such as {{"cores": 1}}, not {quote(text)}.'
        )
    parse_needs(resources)
    return resources


def _cluster_from(file: str | None) -> Cluster:
    if file is not None and not os.path.isfile(file):
        raise BadInput(f"--config: there is no file {quote(file)}.")
    if file is not None and file.lower().endswith(".py"):
        return _cluster_from_python(Path(file))
    if file is not None:
        os.environ["TIDEMILL_CONFIG"] = file
    settings = load()
    is_bounded = settings["adaptive.minimum"] or settings["adaptive.maximum"] < float("inf")
    if settings["adaptive.maximum"] == 0:
        raise BadInput("adaptive.maximum is 0, so no task could run. Raise it.")
    return LocalCluster(n_workers=0 if is_bounded else None, dashboard_address=None)


def _cluster_from_python(path: Path) -> Cluster:
    sys.path.insert(0, str(path.resolve().parent))  # As if it had been run as a script.
    try:
        names = runpy.run_path(str(path))
        cluster = names.get("config")
        if not isinstance(cluster, Cluster) and "fresh_config" in names:
            cluster = names["fresh_config"]()
    except Exception as error:
        raise BadInput(printable(f"{path} raised {type(error).__name__}: {error}")) from None
    if not isinstance(cluster, Cluster):
        raise BadInput(
            f"{path} must define `config` as a cluster, or `fresh_config()` to return one, "
            "such as LocalCluster(n_workers=2)."
        )
    return cluster


def _fields(finished: Round) -> dict[str, Any]:
    return {
        "tasks": finished.tasks,
        "submission_rate": finished.submission_rate,
        "run_time_s": finished.run_seconds,
        "tasks_per_second": finished.rate,
    }


def _line(number: int, finished: Round) -> str:
    return (
        f"Round {number}: {finished.tasks:,} tasks, "
        f"submitted at {finished.submission_rate:,.0f}/s, "
        f"run time {finished.run_seconds:.3f} s, {finished.rate:,.0f} tasks a second"
    )
