"""Help is written as reStructuredText for the manual. A terminal gets it without the markup."""

import re
from collections.abc import Iterable
from typing import Any

import click


class _PlainFormatter(click.HelpFormatter):
    def write_text(self, text: str) -> None:
        # A line with "\b" keeps click from rewrapping the example that follows it.
        super().write_text(re.sub(r"::\n\n", ":\n\n\b\n", _without_backticks(text)))

    def write_dl(self, rows: Iterable[tuple[str, str]], *args: Any, **kwargs: Any) -> None:
        super().write_dl([(term, _without_backticks(text)) for term, text in rows], *args, **kwargs)


class _Context(click.Context):
    formatter_class = _PlainFormatter


class Command(click.Command):
    context_class = _Context


class Group(click.Group):
    context_class = _Context
    command_class = Command


def _without_backticks(text: str) -> str:
    """Code is put in quotes, unless it is a flag or has its own."""
    return re.sub(
        r"``([^`]+)``", lambda code: code[1] if code[1][0] in "-'" else f"'{code[1]}'", text
    )
