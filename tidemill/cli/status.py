"""``tidemill status``"""

import ast
import json
import os
import warnings
from typing import TYPE_CHECKING, Any

import click

from tidemill.cli.help_text import Command
from tidemill.cli.serving import one_line_errors
from tidemill.config.text import printable
from tidemill.config.units import parse_duration
from tidemill.model.campaigns import names_a_folder
from tidemill.model.keys import Key, check_key
from tidemill.protocol.connections.questions import ClusterStatus, ExplainTask

if TYPE_CHECKING:
    from tidemill.client.client import Client


@click.command("status", cls=Command)
@click.argument("address", required=False)
@click.option(
    "--scheduler-file",
    metavar="FILE",
    type=click.Path(dir_okay=False),
    help="The scheduler's connection file, to use in place of ADDRESS.",
)
@click.option(
    "--task",
    metavar="KEY",
    help="Explain this one task instead of the whole cluster. Give its key as ``future.key`` "
    "prints it.",
)
@click.option(
    "--timeout",
    metavar="DURATION",
    default="10s",
    show_default=True,
    help="How long to wait for the scheduler to answer.",
)
@click.option(
    "--json",
    "as_json",
    is_flag=True,
    help="Print the explanation, the counts, the verdict and the list of workers as JSON.",
)
def command(
    address: str | None, scheduler_file: str | None, task: str | None, timeout: str, as_json: bool
) -> None:
    """Say what a cluster is doing, and why.

    It says why tasks wait and why the cluster has its size, gives the counts, and then says where
    the time has gone and what would help most. ADDRESS is the scheduler's, as
    ``cluster.scheduler_address`` gives it. That is enough for the same user on any machine that
    shares the home folder; anywhere else, give ``--scheduler-file``.

    Given a campaign's folder instead, it also shows the failures, the time left and the cost.

    Examples::

        tidemill status camp
        tidemill status tcp://127.0.0.1:8786
        tidemill status --scheduler-file cluster.json --task fit-3
    """
    if not address and not scheduler_file:
        raise click.UsageError(
            "Give the scheduler's ADDRESS, a campaign's folder, or --scheduler-file."
        )
    if _is_a_folder(address) and task is None:
        _show_campaign(str(address), timeout, as_json)
        return
    from tidemill.client.client import Client  # It is slow to import.

    with (
        one_line_errors(),
        Client(address, timeout=timeout, scheduler_file=scheduler_file) as client,
    ):
        status = client._reply(client._ask(ClusterStatus()), timeout=timeout)
        if task is not None:
            status["explanation"] = _explain(client, task, timeout)
    if as_json:
        click.echo(json.dumps(status, default=repr))
    else:
        from tidemill.scheduler.verdict.verdict import describe

        verdict = describe(status["verdict"], len("Workers: ")) if task is None else []
        click.echo("\n".join(map(printable, [*status["explanation"].splitlines(), *verdict])))


def _is_a_folder(address: str | None) -> bool:
    """One that is no campaign's is more likely a mistake than the name of a host."""
    return bool(address) and (names_a_folder(address) or os.path.isdir(str(address)))


def _show_campaign(folder: str, timeout: str, as_json: bool) -> None:
    from tidemill.campaign.handle import Campaign
    from tidemill.cli.campaigns import common, watching

    with one_line_errors():
        campaign = Campaign(folder)
        campaign._timeout = parse_duration(timeout)
        status = campaign.status()
    common.report(as_json, status, watching.describe_status(campaign, status))


def _explain(client: "Client", text: str, timeout: str) -> str:
    from tidemill.scheduler.reporting.explanations import no_such_task

    keys = _readings(text)
    for key in keys:
        answer: str = client._reply(client._ask(ExplainTask(key)), timeout=timeout)
        if answer != no_such_task(key):
            return answer
    return no_such_task(keys[0])


def _readings(text: str) -> list[Key]:
    """The key that is printed like this, if there is one, and the text itself."""
    try:
        with warnings.catch_warnings(action="ignore"):  # Of text that is nearly Python.
            return [check_key(_with_tuples(ast.literal_eval(text))), text]
    except (ValueError, TypeError, SyntaxError, MemoryError, RecursionError):
        return [text]


def _with_tuples(value: Any) -> Any:
    """JSON shows a tuple as a list."""
    return tuple(map(_with_tuples, value)) if isinstance(value, (list, tuple)) else value
