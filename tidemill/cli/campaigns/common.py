"""Arguments, options and output that the commands for campaigns share."""

import json
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import click

from tidemill.campaign.handle import Campaign
from tidemill.campaign.settings import KINDS
from tidemill.config.schema import PREFERENCES
from tidemill.config.text import printable
from tidemill.model import campaigns

Function = TypeVar("Function", bound=Callable[..., Any])

folder_argument = click.argument(
    "campaign", metavar="FOLDER", callback=lambda context, parameter, value: Campaign(value)
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON instead of text.")


def together(*decorators: Callable[[Any], Any]) -> Callable[[Function], Function]:
    def decorate(function: Function) -> Function:
        for decorator in reversed(decorators):
            function = decorator(function)
        return function

    return decorate


def state_flags(*states: str) -> Callable[[Function], Function]:
    return together(
        *(click.option(f"--{each}", is_flag=True, help=f"Only {each} tasks.") for each in states)
    )


def chosen_states(flags: Mapping[str, Any]) -> list[str]:
    return [state for state in campaigns.STATES if flags.get(state)]


bounds_options = together(
    click.option(
        "--minimum-jobs",
        metavar="N",
        type=click.IntRange(0),
        help="The fewest jobs to keep, even with no work. By default there are none then.",
    ),
    click.option(
        "--maximum-jobs",
        metavar="N",
        type=click.IntRange(0),
        help="The most jobs to have at once. By default there is no limit on a batch system.",
    ),
)
prefer_option = click.option(
    "--prefer",
    metavar="AIM",
    type=click.Choice(PREFERENCES, case_sensitive=False),
    help="``time`` finishes sooner and ``cost`` pays less. The default is ``balanced``.",
)
job_options = together(
    click.option("--queue", metavar="NAME", help="The queue or partition for the jobs."),
    click.option("--account", metavar="NAME", help="The account that the jobs are charged to."),
    click.option("--cores", metavar="N", type=click.IntRange(1), help="The cores of each job."),
    click.option(
        "--min-cores",
        metavar="N",
        type=click.IntRange(1),
        help="Size each job to its work, from this many cores up. By default every job is whole.",
    ),
    click.option("--memory", metavar="SIZE", help="The memory of each job, such as 24GB."),
    click.option(
        "--walltime", metavar="TIME", help="The time limit of each job, such as 04:00:00."
    ),
    click.option("--nodes", metavar="N", type=click.IntRange(1), help="The nodes of each job."),
    click.option(
        "--directive",
        "job_extra_directives",
        metavar="TEXT",
        multiple=True,
        help="One more directive for the batch system, as in ``--directive=--gpus=1``. "
        "May be repeated.",
    ),
    click.option(
        "--prologue",
        "job_script_prologue",
        metavar="LINE",
        multiple=True,
        help="A line that each job runs first, such as ``module load gcc``. May be repeated.",
    ),
    click.option(
        "--option",
        "other_options",
        metavar="NAME=VALUE",
        multiple=True,
        help="Any other option that Python has, such as ``poll_interval=30s``. A value in JSON is "
        "read as that. May be repeated.",
    ),
    bounds_options,
)
cluster_options = together(
    click.option(
        "--cluster",
        metavar="KIND",
        type=click.Choice(list(KINDS), case_sensitive=False),
        help=f"Where the jobs run: {', '.join(KINDS)}. By default it is this machine.",
    ),
    job_options,
    prefer_option,
    click.option(
        "--death-timeout",
        metavar="DURATION",
        help="How long idle workers and clients wait for a scheduler that has died. By default, "
        "10 minutes.",
    ),
    click.option(
        "--host",
        metavar="HOST",
        help="The address that the scheduler listens on. By default that is every address on a "
        "batch system, and 127.0.0.1 for a local campaign.",
    ),
)


def python_options(flags: Mapping[str, Any]) -> dict[str, Any]:
    """Those of ``cluster_options`` that were given, apart from the kind, as Python spells them."""
    options = {name: value for name, value in flags.items() if value not in (None, ())}
    for pair in options.pop("other_options", ()):
        name, _, text = pair.partition("=")
        if not (name and text):
            raise ValueError(f"--option takes NAME=VALUE, not {pair!r}.")
        try:
            options[name.replace("-", "_")] = json.loads(text)
        except ValueError:
            options[name.replace("-", "_")] = text
    if "host" in options:
        options["scheduler_options"] = {
            **options.get("scheduler_options", {}),
            "host": options.pop("host"),
        }
    return options


def report(as_json: bool, facts: object, text: str) -> None:
    if as_json:
        click.echo(json.dumps(facts, default=repr))
    else:
        say(text)


def say(text: str, *, err: bool = False) -> None:
    click.echo("\n".join(map(printable, text.split("\n"))), err=err)


def describe_counts(counts: Mapping[str, int]) -> str:
    others = [
        f"{counts[each]:,} {each}"
        for each in ("failed", "cancelled", "running", "waiting")
        if counts[each]
    ]
    return ", ".join([f"{counts['finished']:,} of {counts['total']:,} finished", *others])
