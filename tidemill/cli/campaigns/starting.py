"""``tidemill start``, ``stop``, ``adapt``, ``add-pool`` and ``list``"""

from typing import Any

import click

from tidemill.campaign.folder import known_folders
from tidemill.campaign.handle import Campaign
from tidemill.campaign.settings import MAIN_POOL
from tidemill.cli.campaigns import common
from tidemill.cli.help_text import Command
from tidemill.cli.serving import one_line_errors
from tidemill.protocol.connections.campaign import AdaptPool

_LIST_SECONDS = 5.0  # One campaign that does not answer must not hold up the others.


@click.command("start", cls=Command)
@common.folder_argument
@common.cluster_options
@common.json_option
def start(campaign: Campaign, cluster: str | None, as_json: bool, **flags: Any) -> None:
    """Start a campaign, or start it again.

    A campaign is a cluster that runs by itself, and keeps its tasks, results and logs in one
    folder. FOLDER is that folder, which the nodes of a batch system must share. It remembers its
    options, so give none to bring it back after a stop, a kill or a reboot. It then takes over the
    jobs that it still has.

    Examples::

        tidemill start camp
        tidemill start camp --cluster slurm --cores 8 --memory 24GB --maximum-jobs 3
    """
    with one_line_errors():
        is_new, remarks = campaign._start(cluster, common.python_options(flags))
        status = campaign.status()
    news = "has started" if is_new else "is already running"
    where = f"as process {status['pid']} on {status['host']}"
    lines = [f"The campaign in {campaign.folder} {news}, {where}."]
    lines += [
        *remarks,
        f"Tasks: {common.describe_counts(status['tasks'])}" * bool(status["tasks"]["total"]),
    ]
    common.report(
        as_json, {**status, "started": is_new, "warnings": remarks}, "\n".join(filter(None, lines))
    )


@click.command("stop", cls=Command)
@common.folder_argument
@common.json_option
def stop(campaign: Campaign, as_json: bool) -> None:
    """Stop a campaign, and end its jobs.

    FOLDER is the campaign's. Running commands are signalled, as at the end of a job. Nothing is
    forgotten, and ``tidemill start`` goes on with the tasks that have not finished.

    Example::

        tidemill stop camp
    """
    with one_line_errors():
        campaign.stop()
        status = campaign.status()
    text = f"The campaign has stopped. Tasks: {common.describe_counts(status['tasks'])}"
    common.report(as_json, status, text)


@click.command("adapt", cls=Command)
@common.folder_argument
@common.bounds_options
@common.prefer_option
@click.option("--pool", metavar="NAME", help="The pool to change. By default, the main one.")
@common.json_option
def adapt(campaign: Campaign, pool: str | None, as_json: bool, **bounds: Any) -> None:
    """Change how many jobs a campaign may have.

    FOLDER is the campaign's. A bound that you leave out stays as it is. With a maximum of 0 it
    pauses: running tasks finish, and their jobs then end.

    Example::

        tidemill adapt camp --maximum-jobs 40
    """
    if not (options := common.python_options(bounds)):
        raise click.UsageError("Give --minimum-jobs or --maximum-jobs, or --prefer.")
    with one_line_errors():
        facts = campaign._ask(AdaptPool(pool or MAIN_POOL, options))
    most = "any number of" if facts["maximum_jobs"] is None else facts["maximum_jobs"]
    text = f"The pool {facts['pool']!r} now has from {facts['minimum_jobs']} to {most} jobs."
    text += f" The campaign prefers {options['prefer']!r}." if "prefer" in options else ""
    common.report(as_json, facts, text)


@click.command("add-pool", cls=Command)
@common.folder_argument
@click.argument("name")
@common.job_options
@common.json_option
def add_pool(campaign: Campaign, name: str, as_json: bool, **flags: Any) -> None:
    """Give a campaign another kind of job.

    FOLDER is the campaign's, and NAME is the new pool's. It keeps the campaign's value of any
    option that you leave out. It runs the tasks that name it, and those that need more cores,
    memory, GPUs or time than the main pool has.

    Example::

        tidemill add-pool camp long --queue week --walltime 7-00:00:00 --maximum-jobs 2
    """
    with one_line_errors():
        campaign.add_pool(name, **common.python_options(flags))
    common.report(as_json, {"pool": name}, f"The campaign has the pool {name!r}.")


@click.command("list", cls=Command)
@common.json_option
def list_(as_json: bool) -> None:
    """List your campaigns.

    It shows each one that you have started and whose folder is still there.

    Example::

        tidemill list
    """
    rows, lines = [], []
    for folder in known_folders():
        try:
            campaign = Campaign(folder.path)
            campaign._timeout = _LIST_SECONDS
            status = campaign.status()
            facts = {name: status[name] for name in ("state", "pid", "host", "tasks")}
            detail = common.describe_counts(status["tasks"])
        except (OSError, RuntimeError) as error:
            facts, detail = {"state": "unknown", "error": str(error)}, str(error)
        rows.append({"folder": str(folder), **facts})
        lines.append(f"{facts['state']:8} {folder}: {detail}")
    common.report(as_json, rows, "\n".join(lines) or "You have no campaign.")
