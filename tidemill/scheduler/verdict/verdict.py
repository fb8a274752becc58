"""The verdict as plain values, and as text for a terminal."""

from collections.abc import Mapping
from typing import Any

from tidemill.config.units import format_duration
from tidemill.model.keys import shown
from tidemill.scheduler.verdict.advice import Evidence, advise

_MOST_KINDS = 8
_WORDS = {
    "queue": "in the queue",
    "start_up": "start-up",
    "loading": "loading inputs",
    "running": "running",
    "storing": "storing results",
    "idle": "idle",
}


def verdict_on(evidence: Evidence, without_tasks: float, is_partial: bool) -> dict[str, Any]:
    """``is_partial`` is whether the critical path is only that of the first tasks."""
    path = evidence.path
    kinds = path.by_kind()
    heaviest = sorted(kinds, key=lambda each: -each[2])[:_MOST_KINDS]
    longest = max(path.links, key=lambda link: link.seconds, default=None)
    return {
        "seconds": round(evidence.seconds, 3),
        "time": {name: round(each, 3) for name, each in evidence.parts._asdict().items()},
        "without_tasks": round(without_tasks, 3),
        "critical_path": longest
        and {
            "seconds": path.seconds,
            "tasks": len(path.links),
            "kinds": [
                {"name": name, "tasks": tasks, "seconds": seconds}
                for name, tasks, seconds in kinds
                if (name, tasks, seconds) in heaviest
            ],
            "longest": {"key": shown(longest.key), "seconds": longest.seconds},
            "is_partial": is_partial,
        },
        "advice": [each._asdict() for each in advise(evidence)],
    }


def describe(verdict: Mapping[str, Any] | None, indent: int) -> list[str]:
    """Lines whose labels take up so many columns. There are none before any task."""
    if not verdict or not (seconds := verdict["seconds"]):
        return []
    shares = [(each / seconds, _WORDS[name]) for name, each in verdict["time"].items()]
    parts = ", ".join(f"{share:.0%} {words}" for share, words in shares if share >= 0.005)
    if verdict["without_tasks"] >= 1:
        parts += f"; and {format_duration(verdict['without_tasks'])} in between with none"
    lines = [("Time:", f"{format_duration(seconds)} with tasks: {parts}")]
    if path := verdict["critical_path"]:
        which = f"{path['tasks']:,} tasks, of which the longest is " * (path["tasks"] > 1)
        text = f"{format_duration(path['seconds'])}: {which}{path['longest']['key']}"
        lines.append(("Path:", f"the critical path is {text}"))
    lines += [("Advice:", each["text"]) for each in verdict["advice"]]
    return [f"{label:{indent}}{text}" for label, text in lines]
