"""Small helps for sentences that users read."""

from collections.abc import Generator
from typing import Any, Self


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


class Explanation(str):
    """Text that a notebook shows as it reads, and that asynchronous code may also await."""

    def __repr__(self) -> str:
        return str(self)

    def __await__(self) -> Generator[Any, None, Self]:
        yield from ()
        return self
