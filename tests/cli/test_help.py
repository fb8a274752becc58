"""The help is the manual's only list of flags, so it must be complete and its examples valid."""

import re
import shlex

import click
import pytest

from tests.support import cli_runner
from tidemill.cli import main


def walk(command, path=()):
    """As a documentation tool does."""
    yield path, command
    if isinstance(command, click.Group):
        context = click.Context(command)
        for name in command.list_commands(context):
            yield from walk(command.get_command(context, name), (*path, name))


COMMANDS = dict(walk(main))
every_command = pytest.mark.parametrize("path", COMMANDS, ids=lambda path: "-".join(path) or "main")


def help_of(path):
    return cli_runner().invoke(main, [*path, "--help"], terminal_width=80).output


@every_command
def test_every_command_argument_and_option_has_help(path):
    command = COMMANDS[path]
    assert command.get_short_help_str(60) == command.help.splitlines()[0]
    for parameter in command.params:
        if isinstance(parameter, click.Argument):
            assert f"{parameter.human_readable_name} is" in " ".join(command.help.split())
        elif not parameter.hidden:
            assert (parameter.help or "").endswith("."), parameter.name
            assert parameter.is_flag or parameter.metavar, parameter.name
            has_default = isinstance(parameter.default, str | int | float) and not parameter.is_flag
            assert parameter.show_default or not has_default, parameter.name


@every_command
def test_a_terminal_gets_no_markup_and_examples_that_parse(path):
    text = help_of(path)
    assert "``" not in text and "::" not in text
    examples = re.findall(r"^ {6}tidemill (.*)$", text, re.MULTILINE)
    assert examples
    for words in map(shlex.split, examples):
        assert tuple(words[: len(path)]) == path
        own = max((each for each in COMMANDS if tuple(words[: len(each)]) == each), key=len)
        if "--help" not in words:
            COMMANDS[own].make_context("example", words[len(own) :])
