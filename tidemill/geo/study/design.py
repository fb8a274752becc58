"""A study: which instances, which planners, and what tells its results from another's."""

import functools
import hashlib
import importlib
import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tidemill.config.text import printable, quote
from tidemill.geo.graphs import Graph
from tidemill.geo.learning.weights import Weights, load_weights
from tidemill.geo.planners.catalogue import PLANNERS, default_weights, make_planner, tuned_settings
from tidemill.geo.plans import Planner
from tidemill.geo.recipes import generator_version
from tidemill.geo.study import grid
from tidemill.geo.system import System
from tidemill.geo.system_file import load_system

Factory = Callable[[System, Sequence[int]], Planner]


@dataclass(frozen=True)
class Study:
    system: System
    seed: int
    cells: list[grid.Cell]
    pools: dict[grid.Source, list[Graph]]  # From files. Recipes' pools are made on the cluster.
    planners: dict[str, Factory]
    inputs: dict[str, str]  # Fingerprints of what instances are made from.
    settings: dict[str, str]  # And of each planner's.
    notices: list[str]

    @property
    def name(self) -> str:
        return _fingerprint(self.inputs, self.cells, self.settings)[:8]


def design_study(
    *,
    quick: bool,
    seed: int,
    repeats: int | None,
    fifths: int | None,
    system: str | None,
    prices: str | None,
    workflows: Sequence[str],
    planners: Sequence[str],
    weights: str | None,
) -> Study:
    if quick and fifths:
        raise ValueError("--fifths is a part of the full grid. Remove it, or --quick.")
    places = load_system(system, prices)
    pools = grid.pools_of_files(workflows)
    sources = list(pools or grid.SOURCES)
    if quick:
        cells = grid.quick_grid(sources, repeats or 1)
    else:
        cells = grid.full_grid(sources, repeats or 2, fifths or 5)
    factories = {name: _factory(name) for name in planners or PLANNERS}
    settings = {name: _fingerprint(tuned_settings(name)) for name in factories}
    notices = []
    if "ecmws" in factories:
        trained = load_weights(weights) if weights else default_weights(places)
        if weights:
            factories["ecmws"] = functools.partial(make_planner, "ecmws", weights=trained)
            factories["ecmws"](places, [seed])  # It refuses weights for another system.
        if trained is None:
            notices.append(
                "The shipped weights do not fit this system, so ecmws uses only its reserve rule. "
                "Train some with tidemill geo train --system FILE, and pass them as --weights."
            )
        settings["ecmws"] = _fingerprint(settings["ecmws"], _contents(trained))
    elif weights:
        raise ValueError("--weights is for ecmws. Add --planner ecmws, or remove it.")
    graphs = [(source, g.work, g.edges, g.external) for source, (g,) in pools.items()]
    inputs = {
        "seed": str(seed),
        "system or prices": _fingerprint(places, [c.prices.hourly for c in places.centres]),
        "workflows": _fingerprint(graphs) if graphs else f"wfcommons {generator_version()}",
    }
    return Study(places, seed, cells, pools, factories, inputs, settings, notices)


def _factory(name: str) -> Factory:
    if name in PLANNERS:
        return functools.partial(make_planner, name)
    module, _, attribute = name.partition(":")
    if not all(part.isidentifier() for part in (*module.split("."), attribute)):
        raise ValueError(
            f"There is no planner {quote(name)}. Use {', '.join(PLANNERS)}, or module:Class."
        )
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    try:
        factory: Factory = getattr(importlib.import_module(module), attribute)
    except Exception as error:
        raise ValueError(
            printable(f"The planner {name} cannot be loaded: {type(error).__name__}: {error}")
        ) from None
    return factory


def _contents(weights: Weights | None) -> list[str]:
    arrays = weights.arrays.values() if weights else ()
    return [hashlib.sha256(array.tobytes()).hexdigest() for array in arrays]


def _fingerprint(*values: object) -> str:
    return hashlib.sha256(repr(values).encode()).hexdigest()[:16]
