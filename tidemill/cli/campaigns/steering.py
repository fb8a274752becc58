"""``tidemill retry`` and ``cancel``"""

from collections.abc import Sequence
from typing import Any

import click

from tidemill.campaign.handle import Campaign
from tidemill.cli.campaigns import common
from tidemill.cli.help_text import Command
from tidemill.cli.serving import one_line_errors
from tidemill.model import campaigns
from tidemill.model.wording import counted
from tidemill.protocol.connections.campaign import CancelTasks, RetryTasks, Selection


@click.command("retry", cls=Command)
@common.folder_argument
@click.argument("words", metavar="TASK", nargs=-1)
@common.state_flags(campaigns.FAILED, campaigns.CANCELLED)
@common.json_option
def retry(campaign: Campaign, words: Sequence[str], as_json: bool, **flags: Any) -> None:
    """Run failed or cancelled tasks again.

    FOLDER is the campaign's. TASK is an id, a range of ids, a key or a name. The tasks that failed
    only because of these run too, and so do their own failed inputs. Each has its ``--retries``
    anew, and the logs of earlier attempts stay.

    Examples::

        tidemill retry camp --failed
        tidemill retry camp 17 sim-20
    """
    if not (words or any(flags.values())):
        raise click.UsageError("Name the tasks, or give --failed or --cancelled.")
    with one_line_errors():
        count = campaign._ask(RetryTasks(Selection(words, states=common.chosen_states(flags))))
    text = (
        f"{counted(count, 'task')} will run again."
        if count
        else "There is no such task to run again."
    )
    common.report(as_json, {"retried": count}, text)


@click.command("cancel", cls=Command)
@common.folder_argument
@click.argument("words", metavar="TASK", nargs=-1)
@common.state_flags(*campaigns.UNFINISHED)
@click.option("--all", "every", is_flag=True, help="Every task that has not ended.")
@common.json_option
def cancel(campaign: Campaign, words: Sequence[str], as_json: bool, **flags: Any) -> None:
    """Cancel tasks, and those that wait for them.

    FOLDER is the campaign's. TASK is an id, a range of ids, a key or a name. A command that is
    running gets SIGTERM, and then SIGKILL. ``tidemill retry`` brings a cancelled task back.

    Examples::

        tidemill cancel camp 17
        tidemill cancel camp sim --waiting
    """
    if not (words or any(flags.values())):
        raise click.UsageError("Name the tasks, or give --all.")
    with one_line_errors():
        count = campaign._ask(CancelTasks(Selection(words, states=common.chosen_states(flags))))
    text = (
        f"Cancelled {counted(count, 'task')}." if count else "There is no such task left to cancel."
    )
    common.report(as_json, {"cancelled": count}, text)
