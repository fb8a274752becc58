"""Small helps for sentences that users read."""

from collections.abc import Generator
from typing import Any, Self

from tidemill.config.units import format_duration


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def are(number: int, noun: str) -> str:
    """Such as "1 task is" or "2 tasks are"."""
    return f"{counted(number, noun)} {'is' if number == 1 else 'are'}"


def roughly(seconds: float, prefix: str = "") -> str:
    """A duration with no more digits than matter. The prefix is for a word such as "about "."""
    if seconds < 1:
        return "less than a second"
    if seconds < 99.5:
        return f"{prefix}{seconds:.0f} s"
    step = 10 if seconds < 600 else 60
    return prefix + format_duration(round(seconds / step) * step)


def about(seconds: float) -> str:
    return roughly(seconds, "about ")


def sentence(clause: str) -> str:
    return f"{clause[:1].upper()}{clause[1:]}."


class Explanation(str):
    """Text that a notebook shows as it reads, and that asynchronous code may also await."""

    def __repr__(self) -> str:
        return str(self)

    def __await__(self) -> Generator[Any, None, Self]:
        yield from ()
        return self
