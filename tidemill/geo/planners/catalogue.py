"""The built-in planners by name, with the settings that tuning chose."""

import json
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tidemill.config.text import quote
from tidemill.geo.learning.weights import Weights, load_weights, shipped_weights
from tidemill.geo.planners.dews import Dews
from tidemill.geo.planners.ecmws import Ecmws
from tidemill.geo.planners.ecwsd import Ecwsd
from tidemill.geo.planners.references import Heft, Random
from tidemill.geo.planners.thrift.planner import Thrift
from tidemill.geo.plans import Planner
from tidemill.geo.system import System

TUNED = Path(__file__).with_name("tuned.json")
_CLASSES: dict[str, Any] = {
    "random": Random,
    "heft": Heft,
    "dews": Dews,
    "ecwsd": Ecwsd,
    "ecmws": Ecmws,
    "ecmws-reserve": Ecmws,
    "tidemill": Thrift,
}
PLANNERS = tuple(_CLASSES)


def tuned_settings(name: str) -> dict[str, Any]:
    tuned = json.loads(TUNED.read_text())
    # So that the two differ only in the policy.
    shared = tuned.get("ecmws-reserve", {}) if name == "ecmws" else {}
    return {**shared, **tuned.get(name, {})}


def default_weights(system: System) -> Weights | None:
    return shipped_weights() if shipped_weights().fit(system) else None


def make_planner(
    name: str, system: System, seed: int | Sequence[int] = 0, **settings: Any
) -> Planner:
    """Build one of the built-in planners, for one simulation.

    Parameters
    ----------
    name
        ``"tidemill"``; one of the reconstructions of published planners, ``"ecmws"``,
        ``"ecmws-reserve"``, ``"ecwsd"`` and ``"dews"``; or a baseline, ``"heft"`` or ``"random"``.
        See "The price study" in the reference for how each chooses.
    system
        The data centres, from ``load_system``.
    seed
        The seed of the planner's random choices. The default is 0.
    **settings
        Values to use in place of the planner's tuned ones. For ``"ecmws"``, ``weights`` may be the
        path of a file from ``tidemill geo train``.

    Returns
    -------
    Planner
        The planner to give to ``simulate``.

    Raises
    ------
    ValueError
        If there is no planner of that name.
    """
    if name not in _CLASSES:
        raise ValueError(f"There is no planner {quote(name)}. Use {', '.join(PLANNERS)}.")
    if name == "ecmws" and "weights" not in settings:
        settings["weights"] = default_weights(system)
    elif isinstance(settings.get("weights"), str | os.PathLike):
        settings["weights"] = load_weights(settings["weights"])
    planner: Planner = _CLASSES[name](system, seed, **tuned_settings(name) | settings)
    return planner
