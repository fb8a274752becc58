"""Errors that commands report without a traceback."""

import click


class BadInput(click.ClickException):
    """A file or value from the user cannot be used."""

    exit_code = 2
