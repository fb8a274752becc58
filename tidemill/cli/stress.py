"""``tidemill stress``"""

import contextlib
import json
import logging
import os
import signal
import tempfile
import threading
import time
from collections.abc import Iterator
from pathlib import Path

import click

from tidemill.cli.errors import BadInput
from tidemill.cli.help_text import Command
from tidemill.cli.serving import one_line_errors, prepare_to_serve
from tidemill.config.text import printable, quote
from tidemill.config.units import parse_duration
from tidemill.stress import report
from tidemill.stress.run import Run
from tidemill.stress.verdict import Plan, failures


@click.command("stress", cls=Command)
@click.option("--nodes", metavar="N", help="How many nodes to scale to. This option is required.")
@click.option(
    "--job-duration",
    metavar="DURATION",
    default="10s",
    show_default=True,
    help="How long each of the small jobs sleeps.",
)
@click.option(
    "--idle-time",
    metavar="DURATION",
    default="15m",
    show_default=True,
    help="The time allowed from the last job's end until the nodes are back to 0. Make it longer "
    "than Slurm's SuspendTime plus SuspendTimeout.",
)
@click.option(
    "--max-time",
    metavar="DURATION",
    default="1h",
    show_default=True,
    help="The time allowed for the whole test, including the wait in the queue and the idle time.",
)
@click.option(
    "--direct",
    is_flag=True,
    help="Submit each small job to Slurm by itself. By default they all run as tasks inside one "
    "Slurm job of N nodes.",
)
@click.option(
    "--report",
    "folder",
    metavar="DIR",
    help="The folder for the report, its chart and the logs. By default, ``tidemill-stress-`` "
    "followed by the date and time.",
)
@click.option(
    "--json", "as_json", is_flag=True, help="Print the figures as JSON instead of a summary."
)
def command(
    nodes: str | None,
    job_duration: str,
    idle_time: str,
    max_time: str,
    direct: bool,
    folder: str | None,
    as_json: bool,
) -> None:
    """Test that a Slurm cluster scales up and down.

    The test takes the cluster from 0 to N nodes and back, and checks that no job is lost. A first
    job needs all N nodes at once. After it, two small jobs run for each CPU of those nodes.

    Run it on a login node, from an environment that the compute nodes can see. The partition and
    the account come from the settings under ``jobqueue.slurm``. The exit status is 0 if the test
    passes and 1 if it fails. Ctrl-C cancels the jobs and still writes the report.

    Example::

        tidemill stress --nodes 32 --max-time 30m
    """
    plan = Plan(
        _count(nodes),
        _duration("--job-duration", job_duration),
        _duration("--idle-time", idle_time),
        _duration("--max-time", max_time),
        direct,
    )
    if plan.max_time <= 2 * plan.job_duration:
        raise BadInput(
            "Each slot runs two jobs in turn, so --max-time must be more than twice "
            "--job-duration. Raise the one, or lower the other."
        )
    path = Path(os.path.expanduser(folder or time.strftime("tidemill-stress-%Y%m%d-%H%M%S")))
    _check_writable(path)
    with one_line_errors():
        run = Run(plan, _say)
        prepare_to_serve()
        logging.getLogger().setLevel(logging.WARNING)
        with _stop_on_signals() as stop:
            record = run.carry_out(stop)
            text = json.dumps(report.figures(record)) if as_json else report.summary(record)
            try:
                path.mkdir(parents=True, exist_ok=True)
                report.write(record, path)
            finally:
                click.echo(text.rstrip())
    _say(f"The report is in {path}")
    if failures(record):
        raise SystemExit(1)


def _say(text: str) -> None:
    click.echo(printable(text), err=True)


def _count(text: str | None) -> int:
    if text is None:
        raise BadInput("Say how many nodes to scale to, as in --nodes 8.")
    if not (text.isdecimal() and len(text) < 10 and int(text)):
        raise BadInput(f"--nodes must be a whole number of 1 or more, not {quote(text)}.")
    return int(text)


def _duration(flag: str, text: str) -> float:
    try:
        return parse_duration(text)
    except ValueError as error:
        raise BadInput(f"{flag}: {error}") from None


def _check_writable(folder: Path) -> None:
    """Before the test, so that a mistake costs none of it."""
    try:
        nearest = next(each for each in (folder, *folder.absolute().parents) if each.exists())
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise BadInput(
            f"The report cannot be written to {quote(str(folder))} ({error.strerror}). "
            "Name another folder with --report."
        ) from None


@contextlib.contextmanager
def _stop_on_signals() -> Iterator[threading.Event]:
    """A signal only asks, so that it cannot cut a submission or the clearing up short."""
    stop = threading.Event()
    numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    # One that nohup has silenced stays so.
    heard = [n for n in numbers if n != signal.SIGHUP or signal.getsignal(n) != signal.SIG_IGN]
    before = {number: signal.signal(number, lambda *_: stop.set()) for number in heard}
    try:
        yield stop
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
