"""``tidemill doctor``"""

import contextlib
import signal
import sys
import textwrap
from typing import Any

import click

from tidemill.cli.errors import BadInput
from tidemill.cli.help_text import Command
from tidemill.config.text import printable
from tidemill.config.units import parse_duration
from tidemill.doctor.checkup import examine
from tidemill.doctor.findings import Finding, Verdict
from tidemill.doctor.site import SYSTEMS

_INDENT = " " * 19
_WIDTH = 100
_COLOURS = {Verdict.GOOD: "green", Verdict.NOTE: "yellow", Verdict.FAILED: "red"}


@click.command("doctor", cls=Command)
@click.argument("system", required=False, type=click.Choice(list(SYSTEMS), case_sensitive=False))
@click.option("--queue", metavar="NAME", help="The queue or partition, in place of the setting.")
@click.option("--account", metavar="NAME", help="The account, in place of the setting.")
@click.option("--cores", metavar="N", type=click.IntRange(1), help="The job's cores.")
@click.option("--memory", metavar="SIZE", help="The job's memory, such as 4GB.")
@click.option("--walltime", metavar="DURATION", help="The job's time limit.")
@click.option("--interface", metavar="NAME", help="The network to use, in place of the setting.")
@click.option(
    "--full-size",
    is_flag=True,
    help="Ask for the cores, memory, nodes and walltime that are in the settings. By default the "
    "job has one node, and at most 2 cores and 10 minutes, unless a directive asks for more.",
)
@click.option(
    "--config-name",
    metavar="SECTION",
    help="The section of ``jobqueue`` that holds the settings. By default it is the system's name.",
)
@click.option(
    "--timeout",
    metavar="DURATION",
    default="10m",
    show_default=True,
    type=parse_duration,
    help="How long to wait for each step, such as the wait in the queue.",
)
def command(
    system: str | None, config_name: str | None, full_size: bool, timeout: float, **job: Any
) -> None:
    """Check that Tidemill works on this site, with one small job.

    The job has the settings that are in effect, and is cancelled at the end. Each step is reported
    with its fix: whether the job is accepted, starts and connects, and what Python, packages,
    scratch folder, GPUs and MPI its node has. The exit status is 1 if a step failed.

    SYSTEM is found from the commands on the PATH, unless you name it.

    Examples::

        tidemill doctor
        tidemill doctor slurm --queue debug --account my-project
    """
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the job is cancelled.
    given = {name: value for name, value in job.items() if value is not None}
    failed = []
    try:
        with contextlib.closing(examine(system, config_name, given, full_size, timeout)) as steps:
            for finding in steps:
                _show(finding)
                failed += [finding.step] * (finding.verdict is Verdict.FAILED)
    except (ValueError, TypeError, NotImplementedError, OSError) as error:
        raise BadInput(str(error)) from None
    if failed:
        click.echo(f"\nThis failed: {', '.join(failed)}. Mend it, and run 'tidemill doctor' again.")
        sys.exit(1)
    click.echo("\nTidemill works here.")


def _show(finding: Finding) -> None:
    """Later lines are a job's directives or its log, so they are not wrapped."""
    first, *quoted = finding.text.expandtabs().splitlines()
    lines = [*_wrapped(first), *(f"  {line}" for line in quoted)]
    lines += _wrapped(f"Fix: {finding.fix}") if finding.fix else []
    verdict = click.style(f"{finding.verdict.value:<8}", _COLOURS.get(finding.verdict))
    click.echo(f"{verdict}{finding.step:<11}" + f"\n{_INDENT}".join(map(printable, lines)))


def _wrapped(text: str) -> list[str]:
    return textwrap.wrap(
        text, _WIDTH - len(_INDENT), break_long_words=False, break_on_hyphens=False
    )
