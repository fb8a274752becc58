"""Writing a run's tasks in WfFormat, the JSON format of the WfCommons project."""

import datetime
import importlib.metadata
import json
import os
import re
from collections import Counter
from collections.abc import Iterable
from typing import Any

from tidemill.model.keys import Key
from tidemill.model.resources import cores_of
from tidemill.scheduler.port import Traced

_LONGEST_ID = 100


def save_trace(
    path: str | os.PathLike[str], name: str, tasks: Iterable[Traced], began: float, seconds: float
) -> None:
    """``began`` is a Unix time. Inputs that no task made, such as scattered data, are left out."""
    latest, repeats = dict[Key, dict[str, Any]](), Counter[str]()
    specified, executed = [], []
    for key, kind, needs, runtime, inputs in tasks:
        # The format allows few characters in an id. A key is met again if its task ran again.
        text = "-".join(map(str, key)) if isinstance(key, tuple) else str(key)
        stem = re.sub(r"[^0-9A-Za-z_.-]", "_", text[:_LONGEST_ID]) or "_"
        repeats[stem] += 1
        task_id = stem if repeats[stem] == 1 else f"{stem}#{repeats[stem]}"
        parents = [latest[each] for each in dict.fromkeys(inputs) if each in latest]
        for parent in parents:
            parent["children"].append(task_id)
        latest[key] = {
            "name": kind or "task",
            "id": task_id,
            "parents": [parent["id"] for parent in parents],
            "children": [],
        }
        specified.append(latest[key])
        executed.append(
            {
                "id": task_id,
                "runtimeInSeconds": round(runtime, 6),
                "coreCount": int(cores_of(needs)),
            }
        )
    document = {
        "name": name,
        "schemaVersion": "1.5",
        "createdAt": datetime.datetime.now(datetime.UTC).isoformat(),
        "runtimeSystem": {"name": "Tidemill", "version": importlib.metadata.version("tidemill")},
        "workflow": {
            "specification": {"tasks": specified},
            "execution": {
                "makespanInSeconds": seconds,
                "executedAt": datetime.datetime.fromtimestamp(began, datetime.UTC).isoformat(),
                "tasks": executed,
            },
        },
    }
    with open(os.path.expanduser(path), "w", encoding="utf-8") as file:
        json.dump(document, file)
