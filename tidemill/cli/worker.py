"""``tidemill worker``"""

import re
import socket
from typing import Any

import click

from tidemill.cli.serving import one_line_errors, prepare_to_serve
from tidemill.config.settings import load
from tidemill.protocol.address import interface_address
from tidemill.runtime.machine import core_count
from tidemill.worker.forkserver import start_fork_server
from tidemill.worker.options import worker_shape


@click.command("worker")
@click.argument("address", required=False)
@click.option("--scheduler-file", type=click.Path(dir_okay=False), help="A connection file.")
@click.option("--nworkers", type=click.IntRange(1), default=1, show_default=True, help="Processes.")
@click.option(
    "--nthreads", type=click.IntRange(0), help="Threads each.  [default: cores / processes]"
)
@click.option("--name", help="The worker's name. Several are called NAME-0, NAME-1 and so on.")
@click.option("--memory-limit", default="auto", show_default=True, help="For each process.")
@click.option("--resources", help='What each process offers, such as "GPU=2,licences=1".')
@click.option("--local-directory", help="Where large results are kept.")
@click.option("--death-timeout", help="How long to try to reach the scheduler.  [default: 30s]")
@click.option("--host", help="Address on which peers fetch results.")
@click.option("--interface", help="Network interface on which peers fetch results.")
def command(**options: Any) -> None:
    """Run workers on this machine for the scheduler at ADDRESS.

    On SIGTERM they finish their tasks, hand their results over and exit. On Ctrl-C, or a second
    SIGTERM, they do not wait for their tasks, which run again elsewhere.
    """
    if not options["address"] and not options["scheduler_file"]:
        raise click.UsageError("Give the scheduler's ADDRESS, or --scheduler-file.")
    fork_server = start_fork_server()
    prepare_to_serve()

    from tidemill.runtime.fast_loop import run_on_fast_loop

    with fork_server, one_line_errors():
        run_on_fast_loop(_serve(fork_server, **options))


async def _serve(fork_server: socket.socket, nworkers: int, name: str | None, **given: Any) -> None:
    from tidemill.protocol.rendezvous import Rendezvous
    from tidemill.worker.launchers import ProcessLauncher, Surroundings
    from tidemill.worker.standalone import StandaloneNode
    from tidemill.worker.supervisor import Supervisor

    settings = load()
    threads = given["nthreads"] or max(1, core_count() // nworkers)
    shape = worker_shape(settings, threads, given["memory_limit"], _resources(given["resources"]))
    launcher = ProcessLauncher(fork_server, settings["worker.start-method"])
    supervisor = Supervisor(
        launcher,
        Rendezvous(given["address"] or "", given["scheduler_file"]),
        timeout=settings.resolve(
            "comm.timeouts.connect", given["death_timeout"], "--death-timeout"
        ),
        parent_folder=given["local_directory"] or settings["temporary-directory"],
        host=interface_address(given["interface"]) if given["interface"] else given["host"],
    )
    names = [name if nworkers == 1 else name and f"{name}-{each}" for each in range(nworkers)]
    await StandaloneNode(supervisor, launcher, shape, Surroundings.current(settings)).run(names)


def _resources(text: str | None) -> dict[str, str] | None:
    if text is None:
        return None
    pairs = [item.partition("=") for item in re.split(r"[,\s]+", text) if item]
    if not all(name and amount for name, _, amount in pairs):
        raise ValueError(f'--resources takes NAME=AMOUNT pairs such as "GPU=2", not {text!r}.')
    return {name: amount for name, _, amount in pairs}
