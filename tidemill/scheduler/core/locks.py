"""Who holds each named lock, and who waits for it. No I/O and no clock."""

from collections.abc import Callable, Hashable
from typing import NamedTuple


class Claim(NamedTuple):
    client: Hashable
    token: str


class Locks:
    def __init__(self) -> None:
        # For each name the holder and then those who wait, each with how to tell it of its turn.
        self._lines: dict[Hashable, dict[Claim, Callable[[], object]]] = {}

    def is_held(self, name: Hashable) -> bool:
        return name in self._lines

    def claim(self, name: Hashable, claim: Claim, on_turn: Callable[[], object]) -> None:
        line = self._lines.setdefault(name, {})
        line[claim] = on_turn
        if len(line) == 1:
            on_turn()

    def drop(self, name: Hashable, claim: Claim) -> bool:
        """Stop holding or waiting. True if it was the holder."""
        line = self._lines.get(name, {})
        was_holder = next(iter(line), None) == claim
        line.pop(claim, None)
        if not line:
            self._lines.pop(name, None)
        elif was_holder:
            next(iter(line.values()))()
        return was_holder

    def release_all(self) -> None:
        for name, line in list(self._lines.items()):
            self.drop(name, next(iter(line)))

    def drop_client(self, client: Hashable) -> None:
        for name, line in list(self._lines.items()):
            for claim in reversed(list(line)):
                if claim.client is client:
                    self.drop(name, claim)
