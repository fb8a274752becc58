"""A clear error for a file that is too large or too deep to read."""

import functools
import os
from collections.abc import Callable
from typing import Any, TypeVar, cast

from tidemill.config.text import printable

Reader = TypeVar("Reader", bound=Callable[..., Any])


def refusing_excess(error: Callable[[str], Exception]) -> Callable[[Reader], Reader]:
    """For a reader whose first argument is ``path``."""

    def decorate(read: Reader) -> Reader:
        @functools.wraps(read)
        def guarded(path: str | os.PathLike[str], *args: Any, **options: Any) -> Any:
            try:
                return read(path, *args, **options)
            except MemoryError:
                fault = "there is not enough memory to read it. Make it smaller, or allow more."
            except RecursionError:
                fault = "it is nested too deeply. Check that it is the right file."
            # Only out here has the traceback let go of what was read.
            raise error(printable(f"{path}: {fault}"))

        return cast(Reader, guarded)

    return decorate
