"""``tidemill scheduler``"""

import asyncio
import signal
from typing import Any

import click

from tidemill.cli.serving import one_line_errors, prepare_to_serve
from tidemill.protocol.wire.address import split_address
from tidemill.protocol.wire.rendezvous import DEFAULT_PORT
from tidemill.runtime.fast_loop import run_on_fast_loop
from tidemill.scheduler.server import Scheduler


@click.command("scheduler")
@click.option("--host", help="Address to listen on.  [default: 127.0.0.1]")
@click.option("--interface", help="Network interface to listen on, such as ib0.")
@click.option("--port", type=click.IntRange(0, 65535), help="0 takes a free one.  [default: 8786]")
@click.option("--dashboard-address", default=":8787", show_default=True)
@click.option("--dashboard/--no-dashboard", default=True, help="Serve the dashboard.")
@click.option("--scheduler-file", type=click.Path(dir_okay=False), help="Write a connection file.")
def command(dashboard: bool, **options: Any) -> None:
    """Run a scheduler for workers that are started by hand."""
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
