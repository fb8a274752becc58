"""The ``tidemill`` command. Each subcommand is a module that defines ``command``."""

import contextlib
import importlib
import io
import sys

import click

from tidemill import __version__
from tidemill.cli.errors import BadInput
from tidemill.cli.help_text import Group

_COMMANDS = (
    "config",
    "doctor",
    "geo",
    "perf",
    "replay",
    "scheduler",
    "simulate",
    "status",
    "stress",
    "worker",
)


class _Commands(Group):
    """Imports only the command that is run, which also keeps a worker's fork server small."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"{__name__}.{cmd_name}").command
        return command

    def invoke(self, ctx: click.Context) -> object:
        with contextlib.suppress(MemoryError):  # Leaving the block frees what the command held.
            return super().invoke(ctx)
        raise BadInput("There is not enough memory for this. Give a smaller input, or allow more.")


@click.group("tidemill", cls=_Commands)
@click.version_option(__version__, message="tidemill %(version)s")
def main() -> None:
    """Run tasks on workers that come and go with the work.

    Most work is done from Python. These commands check a site, look at a running cluster, start
    one by hand, and measure or rehearse one. Each takes ``--help``.

    A duration is a number of seconds, or text such as ``250ms``, ``10m`` or ``1h30m``. Bad input
    is reported on stderr, with exit status 2.

    Example::

        tidemill status --help
    """
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Users' names, in an ASCII locale.
