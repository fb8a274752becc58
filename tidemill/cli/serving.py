"""What the commands that run until they are stopped have in common."""

import contextlib
import logging
from collections.abc import Iterator

import click

from tidemill.cli.errors import BadInput


@contextlib.contextmanager
def one_line_errors() -> Iterator[None]:
    """Bad input exits with status 2, and a failure of the surroundings with status 1."""
    try:
        yield
    except (ValueError, TypeError, NotImplementedError) as error:
        raise BadInput(str(error)) from None
    except BrokenPipeError:  # As in ``| head``. Click ends quietly.
        raise
    except (OSError, RuntimeError) as error:
        raise click.ClickException(str(error)) from None


def prepare_to_serve() -> None:
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(levelname)s %(message)s")
