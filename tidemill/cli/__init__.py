"""The ``tidemill`` command."""

import contextlib
import importlib
import io
import sys

import click

from tidemill import __version__
from tidemill.cli.errors import BadInput
from tidemill.cli.help_text import Group

# Each one's module, and its name there.
_COMMANDS = {
    **{name: (name, "command") for name in ("config", "doctor", "geo", "perf", "replay")},
    **{name: (name, "command") for name in ("scheduler", "simulate", "status", "stress", "worker")},
    **{name: ("campaigns.starting", name) for name in ("start", "stop", "adapt")},
    "add-pool": ("campaigns.starting", "add_pool"),
    "list": ("campaigns.starting", "list_"),
    **{name: ("campaigns.submitting", name) for name in ("submit", "run")},
    **{name: ("campaigns.watching", name) for name in ("tasks", "log", "wait")},
    **{name: ("campaigns.steering", name) for name in ("retry", "cancel")},
}


class _Commands(Group):
    """Imports only the command that is run, which also keeps a worker's fork server small."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return sorted(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        module, name = _COMMANDS[cmd_name]
        command: click.Command = getattr(importlib.import_module(f"{__name__}.{module}"), name)
        return command

    def invoke(self, ctx: click.Context) -> object:
        with contextlib.suppress(MemoryError):  # Leaving the block frees what the command held.
            return super().invoke(ctx)
        raise BadInput("There is not enough memory for this. Give a smaller input, or allow more.")


@click.group("tidemill", cls=_Commands)
@click.version_option(__version__, message="tidemill %(version)s")
def main() -> None:
    """Run tasks on workers that come and go with the work.

    To run programs with no Python, begin with ``run``, or with ``start`` and ``submit``. Other
    commands check a site, look at a running cluster, start one by hand, and measure or rehearse
    one. Each takes ``--help``.

    A duration is a number of seconds, or text such as ``250ms``, ``10m`` or ``1h30m``. Bad input
    is reported on stderr, with exit status 2.

    Example::

        tidemill status --help
    """
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # Users' names, in an ASCII locale.
