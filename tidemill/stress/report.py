"""A run's figures, its summary, and the folder that holds them."""

import json
from pathlib import Path
from typing import Any

from tidemill.config.text import printable
from tidemill.config.units import format_duration
from tidemill.model.wording import counted
from tidemill.stress import plot
from tidemill.stress.verdict import Record, failures

_ERRORS_SHOWN = 10
_ERROR_WIDTH = 400


def figures(record: Record) -> dict[str, Any]:
    missed = failures(record)
    return {
        "passed": not missed,
        "failures": missed,
        "mode": record.plan.mode,
        "partition": record.partition,
        "nodes": record.plan.nodes,
        "slots": record.slots,
        "peak_nodes": record.peak_nodes,
        "final_nodes": record.final_nodes,
        "expected": record.expected,
        "submitted": record.submitted,
        "completed": record.completed,
        "files": record.files,
        "errors": len(record.errors),
        "error_messages": record.errors,
        "gate_seconds": record.gate_seconds,
        "work_seconds": record.work_seconds,
        "seconds": record.seconds,
        "samples": [sample._asdict() for sample in record.samples],
    }


def summary(record: Record) -> str:
    def after(seconds: float | None) -> str:
        return "never" if seconds is None else f"after {format_duration(seconds)}"

    lines = [
        _title(record),
        f"Nodes   peak {record.peak_nodes}, end {record.final_nodes}",
        f"Jobs    {record.submitted:,} submitted, {record.completed:,} completed, "
        f"{counted(record.files, 'file')}, {counted(len(record.errors), 'error')}",
        f"Time    gate open {after(record.gate_seconds)}, jobs done {after(record.work_seconds)}, "
        f"end {after(record.seconds)}",
        *(f"Failed  {text}" for text in failures(record)),
        *(f"Error   {' '.join(e.split())[:_ERROR_WIDTH]}" for e in record.errors[:_ERRORS_SHOWN]),
    ]
    if len(record.errors) > _ERRORS_SHOWN:
        lines.append(f"        and {len(record.errors) - _ERRORS_SHOWN:,} more in report.json")
    return "".join(f"{printable(line)}\n" for line in lines)


def write(record: Record, folder: Path) -> None:
    logs = (f"==> {name} <==\n{text.rstrip()}\n" for name, text in record.logs.items() if text)
    contents = {
        "report.json": json.dumps(figures(record), indent=2) + "\n",
        "summary.txt": summary(record),
        "nodes.svg": plot.draw(record, _title(record)),
        "logs.txt": "\n".join(logs),
    }
    for name, text in contents.items():
        (folder / name).write_text(text, encoding="utf-8", errors="backslashreplace")


def _title(record: Record) -> str:
    return (
        f"{'FAILED' if failures(record) else 'PASSED'}  {counted(record.plan.nodes, 'node')} of "
        f"{counted(record.slots, 'slot')} in {record.partition}, {record.plan.mode}"
    )
