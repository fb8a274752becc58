"""A report without the text that tasks, commands and jobs have supplied. No I/O."""

import re
from typing import Any

_FRAME = re.compile(r'^[ |]* File "[^"\n]*", line \d+, in [\w<>.]+$', re.MULTILINE)
# These hold only numbers, names, and Tidemill's own words. Whatever is not named here is left out.
_HARMLESS = """
    title pools started now failed cancelled error_count decision_count timeline kinds decisions
    verdict open_spans is_partial workers job_count flame_graph has_ended has_all_runs
"""


def redacted(story: dict[str, Any]) -> dict[str, Any]:
    return {
        **{name: story[name] for name in _HARMLESS.split()},
        **{
            name: [(*row[:-1], "") for row in story[name]]
            for name in ("rows", "longest", "slowest")
        },
        "is_redacted": True,
        "explanation": "",
        "events": [],
        "spans": [(*span[:-1], span[-1] and "Its worker ended.") for span in story["spans"]],
        "departed": [{**worker, "reason": ""} for worker in story["departed"]],
        "jobs": [{**job, "reason": ""} for job in story["jobs"]],
        "errors": list(map(_error, story["errors"])),
    }


def _error(group: dict[str, Any]) -> dict[str, Any]:
    # Past the first line that is not a frame's, anything may be the message.
    frames = _FRAME.findall(group["traceback"].partition(f"{group['name']}:")[0])
    return {
        **group,
        "message": group["name"],
        "traceback": "\n".join(frames),
        "tasks": [(key, worker, "", *rest) for key, worker, _, *rest in group["tasks"]],
    }
