"""New seeds for generators that are copies, and would all draw the same numbers."""

import sys
from typing import Any

_DEEPEST = 2
_MOST_MEMBERS = 100


def renew_libraries() -> None:
    for name in ("random", "numpy.random", "torch"):
        if seed := getattr(sys.modules.get(name), "seed", None):
            seed()


def renew(value: Any, depth: int = _DEEPEST) -> None:
    """A generator, or those just inside a small dict or object."""
    random, numpy = sys.modules.get("random"), sys.modules.get("numpy.random")
    kind = type(value)
    if kind in (getattr(random, "Random", None), getattr(numpy, "RandomState", None)):
        value.seed()
    elif kind is getattr(numpy, "Generator", None):
        value.bit_generator.state = type(value.bit_generator)().state
    elif depth and not callable(value) and kind is not type(sys):
        try:
            members = value if kind is dict else object.__getattribute__(value, "__dict__")
        except AttributeError:
            return
        if len(members) <= _MOST_MEMBERS:
            for member in list(members.values()):
                renew(member, depth - 1)
