"""Batch systems that read their options from comments at the top of a job's script."""

import abc
import itertools
import math
import re
import shlex
from collections.abc import Iterable
from typing import ClassVar

from tidemill.cluster.options.request import Dialect, Request
from tidemill.config.units import format_duration
from tidemill.model.arguments import warn


class Verbatim(str):
    """Text that the user wrote for a directive, which is therefore not quoted."""


class DirectiveDialect(Dialect):
    prefix: ClassVar[str]
    # A pattern for the characters that the system would read in a value, even within quotes.
    unquotable: ClassVar[str] = r'["\\]'

    @abc.abstractmethod
    def generated(self, request: Request) -> list[tuple[str, object]]:
        """Each flag, with what separates it from its value. One with no value is left out."""

    def header(self, request: Request) -> list[str]:
        pairs = ((flag, value) for flag, value in self.generated(request) if value)
        lines = [f"{self.prefix} {flag}{self._quoted(flag, value)}" for flag, value in pairs]
        kept = [line for line in lines if not any(each in line for each in request.skip)]
        own = (each.removeprefix(self.prefix).strip() for each in request.directives)
        return [*kept, *(f"{self.prefix} {each}" for each in own)]

    def asked(self, request: Request) -> list[tuple[str, str]]:
        """Each flag in the job's script, in order, with its value."""
        return self.read([*self.header(request), *self._in_prologue(request)])

    def asked_by_user(self, request: Request) -> list[tuple[str, str]]:
        return self.read([*request.directives, *self._in_prologue(request)])

    @classmethod
    def read(cls, lines: Iterable[str]) -> list[tuple[str, str]]:
        pairs: list[tuple[str, list[str]]] = []
        for word in directive_words(lines, cls.prefix):
            if re.match(r"--?[A-Za-z]", word):
                flag, *value = word.split("=", 1) if word.startswith("--") else [word]
                pairs.append((flag, value))
            elif pairs:
                pairs[-1][1].append(word)
        return [(flag, " ".join(value)) for flag, value in pairs]

    def _in_prologue(self, request: Request) -> list[str]:
        return directives_in("\n".join(request.prologue), self.prefix)

    def _quoted(self, flag: str, given: object) -> str:
        if isinstance(given, Verbatim):
            return given
        if found := re.search(self.unquotable, value := str(given)):
            raise ValueError(
                f"The directive {self.prefix} {flag.strip()} cannot hold the {found[0]!r} in "
                f"{value!r}. Choose a value without it."
            )
        return directive_value(value)


def warn_if_overruled(request: Request, asked: float, chosen: float | None) -> None:
    """dask-jobqueue's own file has 30 minutes, which is no choice of the user's."""
    if chosen not in (None, 1800, asked) and asked < math.inf:
        warn(
            f"walltime={request.walltime!r} has no effect, since resource_spec or a directive asks "
            f"for {format_duration(asked)}. Remove one of them."
        )


def directive_value(text: str) -> str:
    """A directive is split at spaces and ends at #, outside quotes."""
    if re.fullmatch(r"[\w@%+=:,./-]+", text):
        return text
    return '"' + re.sub(r'(["\\])', r"\\\1", text) + '"'


def is_comment(line: str) -> bool:
    return line.lstrip()[:1] in ("", "#")


def directives_in(script: str, prefix: str) -> list[str]:
    """The lines that the batch system reads, which are those before the first command."""
    head = itertools.takewhile(is_comment, script.splitlines())
    return [line for line in head if line.startswith(prefix)]


def directive_words(lines: Iterable[str], prefix: str) -> list[str]:
    words = []
    for line in lines:
        try:
            words += shlex.split(line.removeprefix(prefix), comments=True)
        except ValueError as error:
            raise ValueError(f"The directive {line!r} cannot be read: {error}.") from None
    return words
