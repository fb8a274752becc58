"""``tidemill tasks``, ``log`` and ``wait``, and what ``status`` says of a campaign."""

import contextlib
import itertools
import json
import math
import os
import shlex
import shutil
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import click

from tidemill.campaign.folder import NotRunning
from tidemill.campaign.handle import Campaign
from tidemill.campaign.line import line_to
from tidemill.cli.campaigns import common
from tidemill.cli.help_text import Command
from tidemill.cli.serving import one_line_errors
from tidemill.config.units import format_duration, format_size, parse_duration
from tidemill.model import campaigns
from tidemill.model.commands import describe_exit
from tidemill.model.files import is_url, without_credentials
from tidemill.model.wording import about, counted
from tidemill.protocol.connections.campaign import CampaignStatus, CountTasks, Selection

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS, _PAUSE_PER_WAITED = 0.02, 1.0, 0.01
_EXPLAIN_AFTER_SECONDS = 30.0
_LEAST_CONNECT_SECONDS = 2.0
_NAMES_SHOWN = 10
_NOT_ENDED = 3  # The exit status.
_STREAMS = ("stdout", "stderr")


@click.command("tasks", cls=Command)
@common.folder_argument
@click.argument("words", metavar="TASK", nargs=-1)
@common.state_flags(*campaigns.STATES)
@common.json_option
def tasks(campaign: Campaign, words: Sequence[str], as_json: bool, **flags: Any) -> None:
    """List a campaign's tasks.

    FOLDER is the campaign's, which need not be running. TASK is an id, a range of ids such as
    5-20, a key or a name; by default all are listed. The JSON is a list, with every attempt.

    Examples::

        tidemill tasks camp --failed
        tidemill tasks camp sim --running --json
    """
    with one_line_errors():
        found = campaign._tasks(Selection(words, states=common.chosen_states(flags)))
        first = next(found, None)
        if first is None:
            common.report(as_json, [], "There is no such task.")
        elif as_json:
            click.echo(f"[{json.dumps(first, default=repr)}", nl=False)
            sys.stdout.writelines(f",\n{json.dumps(task, default=repr)}" for task in found)
            click.echo("]")
        else:
            common.say(f"{'ID':>7}  {'STATE':9}  {'KEY':16}  COMMAND\n{describe_task(first)}")
            for task in found:
                common.say(describe_task(task))


@click.command("log", cls=Command)
@common.folder_argument
@click.argument("word", metavar="TASK")
@click.option("--attempt", metavar="N", type=click.IntRange(1), help="Only this attempt, from 1.")
@click.option("--stdout", is_flag=True, help="Print nothing but the last attempt's output.")
@click.option("--stderr", is_flag=True, help="Print nothing but the last attempt's errors.")
@common.json_option
def log(campaign: Campaign, word: str, attempt: int | None, as_json: bool, **only: bool) -> None:
    """Show what a task has printed.

    FOLDER is the campaign's, which need not be running. TASK is the task's id or key. Each attempt
    is shown with where it ran, how it ended and what it printed, even while it runs.

    Examples::

        tidemill log camp 17
        tidemill log camp sim-17 --attempt 1 --stderr
    """
    with one_line_errors():
        task, *others = itertools.islice(campaign._tasks(Selection([word])), 2)
        if others:
            raise ValueError(f"{word} is several tasks. Name one, such as {task['key']}.")
        attempts = [each for each in task["attempts"] if attempt in (None, each["attempt"])]
        if attempt is not None and not attempts:
            raise ValueError(f"{word} has had {counted(len(task['attempts']), 'attempt')}.")
        if as_json:
            texts = [
                {**each, **{f"{s}_text": _text(each[s]) for s in _STREAMS}} for each in attempts
            ]
            common.report(True, {**task, "attempts": texts}, "")
        elif any(only.values()):
            for place in dict.fromkeys(
                each[s] for each in attempts[-1:] for s in _STREAMS if only[s]
            ):
                _copy(place)
        else:
            _show_attempts(task, attempts)


@click.command("wait", cls=Command)
@common.folder_argument
@click.argument("words", metavar="TASK", nargs=-1)
@click.option(
    "--timeout", metavar="DURATION", help="How long to wait. By default there is no limit."
)
@common.json_option
def wait(campaign: Campaign, words: Sequence[str], timeout: str | None, as_json: bool) -> None:
    """Wait until a campaign's tasks have ended.

    FOLDER is the campaign's. TASK is an id, a range of ids, a key or a name; by default all are
    awaited. The exit status is 1 if any has failed, and 3 if some have not ended, because the time
    is up or the campaign is not running.

    Example::

        tidemill wait camp --timeout 2h
    """
    with one_line_errors():
        seconds = parse_duration(timeout) if timeout else math.inf
        campaign._timeout = min(campaign._timeout, max(seconds, _LEAST_CONNECT_SECONDS))
        try:
            counts = wait_for(campaign, Selection(words), seconds)
        except ConnectionError as error:
            common.say(f"Error: {error}", err=True)
            sys.exit(_NOT_ENDED)
    common.report(as_json, counts, f"Tasks: {common.describe_counts(counts)}")
    sys.exit(_NOT_ENDED if _unfinished(counts) else int(counts["failed"] > 0))


def wait_for(campaign: Campaign, selection: Selection, timeout: float = math.inf) -> dict[str, int]:
    """A scheduler that dies meanwhile is awaited, as its workers await it."""
    folder, began = campaign._folder, time.monotonic()
    deadline, awaited_until = began + timeout, 0.0
    with _progress_bar() as show:
        while True:
            with contextlib.suppress(NotRunning), line_to(folder, campaign._timeout) as line:
                awaited_until, quiet_since, ended = -1.0, time.monotonic(), -1
                while True:
                    show(counts := line.ask(CountTasks(selection)))
                    if not _unfinished(counts) or (now := time.monotonic()) > deadline:
                        return counts
                    if counts["running"] or ended != _unfinished(counts):
                        quiet_since, ended = now, _unfinished(counts)
                    elif now > quiet_since + _EXPLAIN_AFTER_SECONDS:
                        common.say(line.ask(CampaignStatus())["explanation"], err=True)
                        quiet_since = math.inf
                    pause = max(_FIRST_PAUSE_SECONDS, _PAUSE_PER_WAITED * (now - began))
                    time.sleep(min(pause, _LONGEST_PAUSE_SECONDS))
            if awaited_until <= 0:
                status, counts = campaign.status(), campaign._counts(selection)
                if not _unfinished(counts):
                    return counts
                common.say(status["explanation"], err=True)
                if not awaited_until or status["state"] == "stopped":
                    return counts
                awaited_until = time.monotonic() + folder.patience()
            if time.monotonic() > min(deadline, awaited_until):
                return counts
            time.sleep(_LONGEST_PAUSE_SECONDS / 4)


def describe_status(campaign: Campaign, status: Mapping[str, Any]) -> str:
    lines = [status["explanation"], "", f"Tasks:     {common.describe_counts(status['tasks'])}"]
    for each in status["names"][:_NAMES_SHOWN] if len(status["names"]) > 1 else ():
        lines.append(f"           {each['name']}: {common.describe_counts(each)}")
    for place, each in enumerate(status["failures"]):
        title = "" if place else "Failures:"
        lines.append(f"{title:10} {each['count']:,} {each['cause']} (such as {each['first']})")
    if status["failures"]:
        lines.append(f"           List them with: tidemill tasks {as_typed(campaign)} --failed")
    if status["pid"] is not None and _unfinished(status["tasks"]):
        left = status["seconds_left"]
        lines.append(f"Time left: {'not known yet' if left is None else about(left)}")
    cost = "" if status["cost"] is None else f", which cost {status['cost']:,.2f}"
    lines.append(f"Used:      {status['core_hours']:,.2f} core-hours{cost}")
    if status["pid"] is not None:
        from tidemill.scheduler.verdict.verdict import describe  # It is slow to import.

        lines += describe(status["verdict"], len("Time left: "))
        states = Counter(job["state"].lower() for job in status["jobs"])
        jobs = ", ".join(f"{count:,} {state}" for state, count in states.items())
        lines.append(f"Jobs:      {jobs or 'none'}")
        lines.append(f"Scheduler: process {status['pid']} on {status['host']}")
        lines += [f"Dashboard: {status['dashboard_link']}"] * bool(status["dashboard_link"])
    if status["warnings"]:
        lines += ["", "Latest warnings:", *status["warnings"]]
    return "\n".join(lines)


def describe_task(task: Mapping[str, Any]) -> str:
    last = task["attempts"][-1] if task["attempts"] else {}
    why = (task["error"] or "").partition("\n")[0]
    if task["state"] == campaigns.FAILED and last.get("exit_status") and "CommandFailed" in why:
        why = describe_exit(last["exit_status"])
    elif task["state"] == campaigns.RUNNING and last:
        why = f"on {last['host']} for {_duration(time.time() - last['started'])}"
    notes = [why, *[counted(len(task["attempts"]), "attempt")] * (len(task["attempts"]) > 1)]
    note = f"({', '.join(filter(None, notes))})" if any(notes) else ""
    parts = (f"{task['id']:7}", f"{task['state']:9}", f"{task['key']!s:16}", task["command"], note)
    return "  ".join(filter(None, parts)).replace("\n", "\\n").rstrip()


def as_typed(campaign: Campaign) -> str:
    folder = campaign.folder
    is_below = folder.is_relative_to(Path.cwd()) and folder != Path.cwd()
    return shlex.quote(os.path.relpath(folder) if is_below else str(folder))


def _unfinished(counts: Mapping[str, int]) -> int:
    return sum(counts[state] for state in campaigns.UNFINISHED)


def _duration(seconds: float) -> str:
    return format_duration(max(0.0, round(seconds, 0 if seconds > 10 else 2)))


def _show_attempts(task: Mapping[str, Any], attempts: Sequence[Mapping[str, Any]]) -> None:
    command = f": {task['command']}" if task["command"] else ""
    common.say(f"Task {task['id']}, {task['key']}, {task['state']}{command}")
    for each in attempts:
        began = time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(each["started"]))
        facts = [f"{each['state']}", f"started {began} on {each['host']} in job {each['job']}"]
        facts += [f"took {_duration(each['ended'] - each['started'])}"] if each["ended"] else []
        facts += [describe_exit(each["exit_status"])] if each["exit_status"] is not None else []
        facts += [f"peak memory {format_size(each['peak_memory'])}"] if each["peak_memory"] else []
        common.say(f"\n== Attempt {each['attempt']}: {', '.join(facts)}")
        places = {each[stream]: stream for stream in _STREAMS if each[stream]}
        for place, stream in places.items():
            common.say(f"-- {stream}: {without_credentials(place)}")
            _copy(place, end_line=True)
        if each["error"] and not (
            each["state"] == campaigns.FAILED and places and each["exit_status"]
        ):
            common.say(f"-- {each['error']}")
    if task["error"] and task["error"] != (attempts[-1]["error"] if attempts else None):
        common.say(f"\n{task['error']}")


def _copy(place: str | None, *, end_line: bool = False) -> None:
    if place is None or is_url(place) or not os.path.isfile(place):
        return
    sys.stdout.flush()
    with open(place, "rb") as file:
        shutil.copyfileobj(file, sys.stdout.buffer)
        if end_line and file.tell() and os.pread(file.fileno(), 1, file.tell() - 1) != b"\n":
            sys.stdout.buffer.write(b"\n")
    sys.stdout.buffer.flush()


def _text(place: str | None) -> str:
    return Path(place).read_text(errors="replace") if place and os.path.isfile(place) else ""


@contextlib.contextmanager
def _progress_bar() -> Iterator[Callable[[Mapping[str, int]], None]]:
    if not sys.stderr.isatty():
        yield lambda counts: None
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeRemainingColumn

    columns = (BarColumn(), TextColumn("{task.description}"), TimeRemainingColumn())
    with Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        row = bar.add_task("")

        def show(counts: Mapping[str, int]) -> None:
            ended, text = counts["total"] - _unfinished(counts), common.describe_counts(counts)
            bar.update(row, total=counts["total"], completed=ended, description=text)

        yield show
