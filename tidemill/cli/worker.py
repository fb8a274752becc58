"""``tidemill worker``"""

import dataclasses
import json
import logging
import os
import socket
import sys
from collections.abc import Mapping
from typing import Any

import click

from tidemill.cli.help_text import Command
from tidemill.cli.serving import one_line_errors, prepare_to_serve
from tidemill.config.settings import Settings, load
from tidemill.config.units import format_size
from tidemill.model.arguments import port_range
from tidemill.model.shape import WorkerShape
from tidemill.protocol.connections.launch import WorkerSettings
from tidemill.protocol.wire.address import interface_address, interface_if_present
from tidemill.runtime.allocation import Portion, granted_memory
from tidemill.runtime.machine import core_count
from tidemill.worker.shared.options import parse_resource_pairs, worker_shape
from tidemill.worker.supervisor.forkserver import start_fork_server

logger = logging.getLogger("tidemill.worker")

_RANK_VARIABLES = ("OMPI_COMM_WORLD_RANK", "PMI_RANK", "FLUX_TASK_RANK", "SLURM_PROCID")


@click.command("worker", cls=Command)
@click.argument("address", required=False)
@click.option(
    "--scheduler-file",
    metavar="FILE",
    type=click.Path(dir_okay=False),
    help="The scheduler's connection file, to use in place of ADDRESS.",
)
@click.option(
    "--nworkers",
    metavar="N",
    type=click.IntRange(1),
    default=1,
    show_default=True,
    help="How many workers to run. Each is a process.",
)
@click.option(
    "--nthreads",
    metavar="N",
    type=click.IntRange(0),
    help="How many tasks each worker runs at once. By default, or with 0, the machine's cores "
    "are divided among the workers.",
)
@click.option(
    "--name",
    metavar="NAME",
    help="The worker's name. Several workers are called NAME-0, NAME-1 and so on.",
)
@click.option(
    "--memory-limit",
    metavar="SIZE",
    default="auto",
    show_default=True,
    help="The memory that each worker may use: a size such as 4GB, a fraction of the machine's "
    "such as 0.25, or 0 for no limit. With ``auto`` it gets the same share of the memory as "
    "it has of the cores.",
)
@click.option(
    "--resources",
    metavar="PAIRS",
    multiple=True,
    help="What each worker offers to tasks that ask for it, such as ``GPU=2,licences=1``. May "
    "be repeated. By default, the setting ``worker.resources``.",
)
@click.option(
    "--local-directory",
    metavar="DIR",
    help="The folder in which large results are kept. By default, the setting "
    "``temporary-directory``, or else the system's temporary folder.",
)
@click.option(
    "--death-timeout",
    metavar="DURATION",
    help="How long to keep trying to reach the scheduler. By default, the setting "
    "``comm.timeouts.connect``, which is 30 s.",
)
@click.option(
    "--host",
    metavar="HOST",
    help="The address at which other workers and clients fetch results from this machine. By "
    "default, the one through which it reaches the scheduler.",
)
@click.option(
    "--interface",
    metavar="NAME",
    help="The network interface for that, such as ib0, in place of ``--host``.",
)
@click.option(
    "--worker-port",
    metavar="PORTS",
    type=port_range,
    help="The port for that, or a range such as ``9000:9100`` to take the first free one from. All "
    "of the command's workers share it. By default, or if none is free, any port is used.",
)
@click.option(
    "--preload",
    metavar="MODULE",
    multiple=True,
    help="A module or script that each worker runs before its first task. May be repeated. By "
    "default, the setting ``worker.preload``.",
)
@click.option("--jobs", hidden=True)
@click.option("--index", type=int, default=0, hidden=True)
@click.option("--rank", type=int, hidden=True)
@click.option("--fit-memory", is_flag=True, hidden=True)
@click.option("--portions", type=json.loads, hidden=True)
@click.option("--python", hidden=True)
@click.option("--nodes", type=int, default=1, hidden=True)
@click.option("--worker-settings", "--habits", type=json.loads, hidden=True)
@click.option("--path", multiple=True, hidden=True)
def command(**options: Any) -> None:
    """Run workers on this machine for a scheduler.

    ADDRESS is the one that ``tidemill scheduler`` prints. That is enough for the same user on any
    machine that shares the home folder; anywhere else, give ``--scheduler-file``. A worker that
    crashes is restarted, and the command exits when its scheduler goes.

    On SIGTERM the workers finish their tasks first. On Ctrl-C, or a second SIGTERM, they stop at
    once, and their tasks run again elsewhere. Either way they hand over their results.

    Examples::

        tidemill worker tcp://127.0.0.1:8786 --nworkers 4
        tidemill worker --scheduler-file cluster.json --resources GPU=1
    """
    if not options["address"] and not options["scheduler_file"]:
        raise click.UsageError("Give the scheduler's ADDRESS, or --scheduler-file.")
    if options["rank"] is None:
        options["rank"] = _rank() if options["jobs"] and options["nodes"] > 1 else 0
    if options["portions"]:
        Portion(*options["portions"][options["rank"]]).confine_this_process()
    if options["python"]:  # For the ranks of MPI tasks on the job's other nodes.
        os.environ["TIDEMILL_PYTHON"] = options["python"]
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
    shape, rank = _shape(settings, nworkers, given), given["rank"]
    if given["worker_settings"]:
        worker_settings = WorkerSettings(*given["worker_settings"])
        preload = (*worker_settings.preload, *given["preload"])
        worker_settings = worker_settings._replace(preload=preload)
    else:
        worker_settings = WorkerSettings.configured(settings, given["preload"] or None)
    job = given["jobs"].split(",")[given["index"]] if given["jobs"] else ""
    interface = interface_if_present(given["interface"]) if job else given["interface"]
    launcher = ProcessLauncher(fork_server, settings["worker.start-method"])
    supervisor = Supervisor(
        launcher,
        Rendezvous(given["address"] or "", given["scheduler_file"]),
        timeout=settings.resolve(
            "comm.timeouts.connect", given["death_timeout"], "--death-timeout"
        ),
        parent_folder=_folder(given["local_directory"]) or settings["temporary-directory"],
        worker_settings=worker_settings._replace(
            job_folder=os.path.dirname(given["scheduler_file"]) if job else "", job=job
        ),
        host=interface_address(interface) if interface else given["host"],
        ports=given["worker_port"] or (),
    )
    name = job.rpartition(".")[0] or name
    numbers = range(rank * nworkers, (rank + 1) * nworkers)
    numbered = name and (nworkers > 1 or rank or given["nodes"] > 1)
    names = [f"{name}-{number}" if numbered else name for number in numbers]
    sys.path[:0] = [entry for entry in given["path"] if entry not in sys.path]
    environment = current_environment(settings)._replace(outlasts_sigterm=bool(job))
    await StandaloneNode(supervisor, launcher, shape, environment).run(names)


def _shape(settings: Settings, nworkers: int, given: Mapping[str, Any]) -> WorkerShape:
    threads = given["nthreads"] or max(1, core_count() // nworkers)
    resources = parse_resource_pairs(",".join(given["resources"])) if given["resources"] else None
    shape = worker_shape(settings, threads, given["memory_limit"], resources)
    shape = dataclasses.replace(shape, siblings=nworkers, nodes=given["nodes"], shares_memory=True)
    if not given["jobs"]:
        return shape
    limit, granted = shape.memory_limit, granted_memory(os.environ)
    if given["memory_limit"] == "auto":
        limit = (granted or limit * nworkers) // nworkers
    elif given["fit_memory"] and granted and granted // nworkers < limit:
        limit = granted // nworkers
        logger.warning("The job got only %s, so the limits are lowered.", format_size(granted))
    whole = limit * nworkers or granted or shape.machine_memory
    return dataclasses.replace(shape, memory_limit=limit, machine_memory=whole)


def _folder(path: str | None) -> str:
    """A variable that this node does not define must not become the name of a folder."""
    folder = os.path.expandvars(path or "")
    if "$" not in folder:
        return folder
    logger.warning("%r names no folder here, so the temporary folder is used instead.", folder)
    return ""


def _rank() -> int:
    """Which of its job's nodes this is, if whatever launched it did not say."""
    return int(next((os.environ[name] for name in _RANK_VARIABLES if name in os.environ), 0))
