"""``tidemill scheduler``"""

import asyncio
import signal
from typing import Any

import click

from tidemill.cli.help_text import Command
from tidemill.cli.serving import one_line_errors, prepare_to_serve
from tidemill.protocol.wire.address import split_address
from tidemill.protocol.wire.rendezvous import DEFAULT_PORT
from tidemill.runtime.fast_loop import run_on_fast_loop
from tidemill.scheduler.server import Scheduler


@click.command("scheduler", cls=Command)
@click.option(
    "--host",
    metavar="HOST",
    help="The address to listen on. The default, 127.0.0.1, admits only this machine. Give "
    "0.0.0.0 to admit others; connections then use TLS.",
)
@click.option(
    "--interface",
    metavar="NAME",
    help="The network interface to listen on, such as ib0, in place of ``--host``.",
)
@click.option(
    "--port",
    metavar="PORT",
    type=click.IntRange(0, 65535),
    help="The port to listen on, by default 8786. Give 0 to take any free port.",
)
@click.option(
    "--dashboard-address",
    metavar="ADDRESS",
    default=":8787",
    show_default=True,
    help="Where to serve the dashboard: ``:PORT`` for this machine only, or ``HOST:PORT``. If "
    "the port is taken, a free one is used.",
)
@click.option(
    "--dashboard/--no-dashboard",
    default=True,
    help="Whether to serve the dashboard. It is served by default.",
)
@click.option(
    "--scheduler-file",
    metavar="FILE",
    type=click.Path(dir_okay=False),
    help="Write a connection file here, for workers and clients to read. It holds the cluster's "
    "secret, so keep it private.",
)
def command(dashboard: bool, **options: Any) -> None:
    """Run a scheduler for workers that you start by hand.

    It prints its address and the link to its dashboard, and runs until Ctrl-C or SIGTERM. Add
    workers with ``tidemill worker``, and connect with ``Client(address)`` or
    ``Client(scheduler_file=...)``.

    Examples::

        tidemill scheduler
        tidemill scheduler --host 0.0.0.0 --scheduler-file cluster.json
    """
    prepare_to_serve()
    if not dashboard:
        options["dashboard_address"] = None
    with one_line_errors():
        if options["port"] is None:
            options["port"] = split_address(options["host"] or "", DEFAULT_PORT)[1]
        run_on_fast_loop(_serve(options))


async def _serve(options: dict[str, Any]) -> None:
    scheduler = Scheduler(**options)
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, scheduler._close_soon)
    async with scheduler:
        click.echo(f"Scheduler at: {scheduler.address}")
        if scheduler._dashboard_link:
            click.echo(f"Dashboard at: {scheduler._dashboard_link}")
        await scheduler.finished()
