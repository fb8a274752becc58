"""Planning many workflows over data centres, for their deadlines and the lowest bill."""

from tidemill.model.extras import require as _require

_require("numpy", "geo", "tidemill.geo")

from tidemill.geo.bound import lower_bound  # noqa: E402
from tidemill.geo.checker import InvalidSchedule, check  # noqa: E402
from tidemill.geo.drafts import Draft, Problem  # noqa: E402
from tidemill.geo.graphs import read_graph  # noqa: E402
from tidemill.geo.planners.catalogue import make_planner  # noqa: E402
from tidemill.geo.plans import Plan, Planner  # noqa: E402
from tidemill.geo.recipes import generate_graph  # noqa: E402
from tidemill.geo.simulation import simulate  # noqa: E402
from tidemill.geo.submissions import Submission, draw_submissions  # noqa: E402
from tidemill.geo.system_file import load_system  # noqa: E402

__all__ = [
    "Draft",
    "InvalidSchedule",
    "Plan",
    "Planner",
    "Problem",
    "Submission",
    "check",
    "draw_submissions",
    "generate_graph",
    "load_system",
    "lower_bound",
    "make_planner",
    "read_graph",
    "simulate",
]
