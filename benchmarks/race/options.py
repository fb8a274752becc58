"""The command line's options."""

import argparse
import math
from collections.abc import Callable, Collection, Sequence
from importlib.util import find_spec
from pathlib import Path

from benchmarks.race.rows import ROWS
from benchmarks.race.systems import SUBJECT, SYSTEMS

FULL = {"only": list(ROWS), "systems": list(SYSTEMS), "runs": 3}
QUICK = {"only": ["map", "submit", "round-trip"], "systems": [SUBJECT, "dask"], "runs": 1}


def parse_options(arguments: Sequence[str] | None = None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description="Race Tidemill against other task systems, and print the results as Markdown.",
        epilog="The exit status is 1 if a bar is missed or a trial fails.",
    )
    add = parser.add_argument
    add("--quick", action="store_true", help="one run against dask: " + ", ".join(QUICK["only"]))
    add("--only", type=_names_from(ROWS), metavar="ROW,...", help=", ".join(ROWS))
    add("--systems", type=_names_from(SYSTEMS), metavar="NAME,...", help=", ".join(SYSTEMS))
    add("--runs", type=_positive(int), metavar="N", help=f"default: {FULL['runs']}")
    add("--scale", type=_positive(float), default=1.0, metavar="X", help="multiply every size")
    add(
        "--time-limit",
        type=_positive(float),
        default=300.0,
        metavar="SECONDS",
        help="for each trial; default: %(default)g",
    )
    add("--json", type=_output_file, metavar="FILE", help="write the raw results")
    add("--plot", type=_output_file, metavar="FILE", help="draw the results (.png, .svg, .pdf)")
    options = parser.parse_args(arguments)
    for name, value in (QUICK if options.quick else FULL).items():
        if getattr(options, name) is None:
            setattr(options, name, value)
    if options.plot and find_spec("matplotlib") is None:
        parser.error("--plot needs matplotlib: pip install '.[bench]'")
    return options


def _names_from(known: Collection[str]) -> Callable[[str], list[str]]:
    def names(text: str) -> list[str]:
        chosen = text.split(",")
        if unknown := [name for name in chosen if name not in known]:
            raise argparse.ArgumentTypeError(f"{unknown[0]!r} is not one of {', '.join(known)}")
        return [name for name in known if name in chosen]

    return names


def _positive(convert: Callable[[str], float]) -> Callable[[str], float]:
    def number(text: str) -> float:
        if not 0 < (value := convert(text)) < math.inf:
            raise argparse.ArgumentTypeError(f"{text} is not a positive number")
        return value

    return number


def _output_file(text: str) -> Path:
    # Checked now, not after a long run.
    path = Path(text)
    if path.is_dir() or not path.parent.is_dir():
        raise argparse.ArgumentTypeError(f"{text} is not a file in an existing folder")
    return path
