"""``tidemill worker``"""

import dataclasses
import json
import os
import socket
import sys
from typing import Any

import click

from tidemill.cli.serving import one_line_errors, prepare_to_serve
from tidemill.config.settings import load
from tidemill.protocol.connections.launch import WorkerSettings
from tidemill.protocol.wire.address import interface_address, interface_if_present
from tidemill.runtime.machine import core_count
from tidemill.worker.shared.options import parse_resource_pairs, worker_shape
from tidemill.worker.supervisor.forkserver import start_fork_server

_RANK_VARIABLES = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "FLUX_TASK_RANK", "SLURM_PROCID")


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
@click.option("--preload", multiple=True, help="A module or script that each worker runs first.")
@click.option("--jobs", hidden=True)
@click.option("--nodes", type=int, default=1, hidden=True)
@click.option("--worker-settings", "--habits", type=json.loads, hidden=True)
@click.option("--path", multiple=True, hidden=True)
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
    from tidemill.protocol.wire.rendezvous import Rendezvous
    from tidemill.worker.nodes.standalone import StandaloneNode
    from tidemill.worker.shared.environment import current_environment
    from tidemill.worker.supervisor.launchers import ProcessLauncher
    from tidemill.worker.supervisor.supervisor import Supervisor

    settings = load()
    threads = given["nthreads"] or max(1, core_count() // nworkers)
    shape = worker_shape(
        settings, threads, given["memory_limit"], parse_resource_pairs(given["resources"])
    )
    shape = dataclasses.replace(shape, siblings=nworkers, nodes=given["nodes"], shares_memory=True)
    worker_settings = (
        WorkerSettings(*given["worker_settings"])
        if given["worker_settings"]
        else WorkerSettings.configured(settings)
    )
    worker_settings = worker_settings._replace(preload=given["preload"] or worker_settings.preload)
    if given["jobs"]:  # The job has this much, whatever the machine has.
        shape = dataclasses.replace(shape, machine_memory=shape.memory_limit * nworkers)
    job, rank = _place_in_job(given["jobs"]) if given["jobs"] else ("", 0)
    folder = os.path.expandvars(given["local_directory"] or "")
    interface = interface_if_present(given["interface"]) if job else given["interface"]
    launcher = ProcessLauncher(fork_server, settings["worker.start-method"])
    supervisor = Supervisor(
        launcher,
        Rendezvous(given["address"] or "", given["scheduler_file"]),
        timeout=settings.resolve(
            "comm.timeouts.connect", given["death_timeout"], "--death-timeout"
        ),
        # A variable that this node does not define must not become the name of a folder.
        parent_folder=("" if "$" in folder else folder) or settings["temporary-directory"],
        worker_settings=worker_settings._replace(
            job_folder=os.path.dirname(given["scheduler_file"]) if job else ""
        ),
        job=job,
        host=interface_address(interface) if interface else given["host"],
    )
    name = job.rpartition(".")[0] or name
    numbers = range(rank * nworkers, (rank + 1) * nworkers)
    numbered = name and (nworkers > 1 or rank or given["nodes"] > 1)
    names = [f"{name}-{number}" if numbered else name for number in numbers]
    sys.path[:0] = [entry for entry in given["path"] if entry not in sys.path]
    environment = current_environment(settings)._replace(outlasts_sigterm=bool(job))
    await StandaloneNode(supervisor, launcher, shape, environment).run(names)


def _place_in_job(tokens: str) -> tuple[str, int]:
    """Which job of an array this is, and which of that job's nodes."""
    jobs = tokens.split(",")
    index = int(os.environ["SLURM_ARRAY_TASK_ID"]) if len(jobs) > 1 else 0
    ranks = (os.environ[name] for name in _RANK_VARIABLES if name in os.environ)
    return jobs[index], int(next(ranks, 0))
