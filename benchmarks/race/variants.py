"""The ways in which one workload can be submitted."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Variant:
    pure: bool
    defined_in_main: bool


VARIANTS = {
    "pure, imported": Variant(pure=True, defined_in_main=False),
    "pure, __main__": Variant(pure=True, defined_in_main=True),
    "impure, imported": Variant(pure=False, defined_in_main=False),
    "impure, __main__": Variant(pure=False, defined_in_main=True),
}

# Nothing is hashed, and the function travels by name.
CHEAPEST_VARIANT = "impure, imported"
