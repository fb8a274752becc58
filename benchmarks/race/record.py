"""Raw results as JSON, with what is needed to repeat them."""

import json
import os
import platform
from dataclasses import asdict
from importlib import metadata
from pathlib import Path

import psutil

from benchmarks.race.results import Results
from benchmarks.race.systems import WORKERS, System
from benchmarks.race.verdicts import judge


def installed_version(system: System) -> str | None:
    try:
        return metadata.version(system.package) if system.package else platform.python_version()
    except metadata.PackageNotFoundError:
        return None


def write_record(results: Results, isolated: bool, path: Path) -> None:
    record = {
        "machine": {
            "platform": platform.platform(),
            "python": platform.python_version(),
            "cores": len(os.sched_getaffinity(0)),
            "memory_bytes": psutil.virtual_memory().total,
        },
        "workers": WORKERS,
        "loopback_only": isolated,
        "versions": {system.name: installed_version(system) for system in results.systems},
        "rows": {
            row.name: {"title": row.title, "unit": row.unit, "size": row.size}
            for row in results.rows
        },
        "samples": [asdict(sample) for sample in results.samples],
        "bars": [
            {"row": verdict.row.name, **asdict(verdict.bar), "outcome": verdict.outcome}
            for verdict in judge(results)
        ],
    }
    path.write_text(json.dumps(record, indent=2) + "\n")
