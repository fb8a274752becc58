"""``tidemill status``"""

import json

import click

from tidemill.cli.serving import one_line_errors
from tidemill.client.client import Client
from tidemill.config.text import printable


@click.command("status")
@click.argument("address", required=False)
@click.option("--scheduler-file", type=click.Path(dir_okay=False), help="A connection file.")
@click.option("--task", help="Explain the task with this key instead.")
@click.option("--timeout", default="10s", show_default=True, help="How long to wait for an answer.")
@click.option("--json", "as_json", is_flag=True, help="Print the numbers too, as JSON.")
def command(
    address: str | None, scheduler_file: str | None, task: str | None, timeout: str, as_json: bool
) -> None:
    """Say what the cluster at ADDRESS is doing, why it has its size, and why tasks wait."""
    if not address and not scheduler_file:
        raise click.UsageError("Give the scheduler's ADDRESS, or --scheduler-file.")
    with (
        one_line_errors(),
        Client(address, timeout=timeout, scheduler_file=scheduler_file) as client,
    ):
        status = client._reply(client._ask("status"), timeout=timeout)
        if task is not None:
            status["explanation"] = client._reply(client._ask("explain", task), timeout=timeout)
    if as_json:
        click.echo(json.dumps(status, default=repr))
    else:
        click.echo("\n".join(map(printable, status["explanation"].splitlines())))
