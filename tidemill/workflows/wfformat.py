"""Reading workflow traces in WfFormat, the JSON format of the WfCommons project."""

import dataclasses
import functools
import json
import math
import os
import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tidemill.config.exhaustion import refusing_excess
from tidemill.config.text import UnreadableFile, printable, quote, read_text
from tidemill.model.graph import CycleError, topological_order

# The two versions agree on every field that is read here.
VERSIONS = ("1.5", "1.6")
MAX_FILE_SIZE = 256 * 2**20
# A real trace of the largest size has fewer. Empty ones would take 20 times their size to read.
_MOST_CONTAINERS = 16_000_000

_SPECIFICATION = "workflow.specification.tasks"
_EXECUTION = "workflow.execution.tasks"
_FIELDS = {
    field.lower(): field
    for fields in (
        ("schemaVersion", "name", "workflow", "specification", "execution", "tasks"),
        ("id", "parents", "children", "runtimeInSeconds", "command", "program"),
        ("runtimeSystem", "coreCount"),
    )
    for field in fields
}
_FILES = "workflow.specification.files"
_FIELDS_WITH_FILES = _FIELDS | {
    field.lower(): field for field in ("files", "inputFiles", "outputFiles", "sizeInBytes")
}
_CYCLE_SHOWN = 6
_KIND_LENGTH = 64


class WorkflowError(ValueError):
    """A trace cannot be used. The message is one line that names the file, cause and fix."""


@dataclass(frozen=True, slots=True)
class WorkflowTask:
    id: str
    kind: str  # A short name that tasks of the same sort share.
    runtime: float  # Recorded seconds.
    parents: tuple[str, ...]
    submitted: float = 0.0  # Seconds after the first task. A job log has such times; a graph not.
    inputs: tuple[str, ...] = ()  # Ids of files, if those were asked for.
    outputs: tuple[str, ...] = ()
    cores: int = 1


@dataclass(frozen=True, slots=True)
class Workflow:
    name: str
    tasks: tuple[WorkflowTask, ...]  # Each comes after its parents.
    file_sizes: Mapping[str, float] = dataclasses.field(default_factory=dict, hash=False)


class _Fault(Exception):
    """What is wrong and how to mend it, still without the file's name."""


@refusing_excess(WorkflowError)
def read_workflow(path: str | os.PathLike[str], *, with_files: bool = False) -> Workflow:
    """Read a trace's graph and recorded runtimes. Raises WorkflowError for any fault."""
    try:
        fields = _FIELDS_WITH_FILES if with_files else _FIELDS
        document = _decode(read_text(path, MAX_FILE_SIZE), fields)
        workflow = _build(document, default_name=Path(path).stem)
        return _with_files(workflow, document) if with_files else workflow
    except UnreadableFile as error:
        raise WorkflowError(printable(str(error))) from None
    except _Fault as fault:
        raise WorkflowError(printable(f"{path}: {fault}")) from None


def _decode(text: str, known: dict[str, str]) -> Any:
    if not text.strip():
        raise _Fault("the file is empty. Give a WfFormat JSON trace.")
    if text.count("{") + text.count("[") > _MOST_CONTAINERS:
        raise _Fault(
            f"it has over {_MOST_CONTAINERS:,} objects and lists. Give a smaller WfFormat trace."
        )
    try:
        return json.loads(text, object_pairs_hook=functools.partial(_known_fields, known))
    except json.JSONDecodeError as error:
        raise _Fault(
            f"not valid JSON at line {error.lineno}, column {error.colno} ({error.msg}). Check "
            "that the file is a complete trace, with no comments or trailing commas."
        ) from None
    except RecursionError:
        raise _Fault("the JSON is nested too deeply. Give a WfFormat trace.") from None
    except ValueError:
        raise _Fault("a number has too many digits to read. Shorten it.") from None


def _known_fields(known: dict[str, str], pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Keep only the fields that are read, in any letter case: most of a trace is file lists."""
    fields: dict[str, Any] = {}
    for spelling, value in pairs:
        field = known.get(spelling.strip().lower().replace("_", "").replace("-", ""))
        if field is None:
            continue
        if field in fields and fields[field] != value:
            raise _Fault(
                f"one object has {field!r} twice, as {quote(fields[field])} and {quote(value)}. "
                "Remove one of them."
            )
        fields[field] = value
    return fields


def _build(document: Any, default_name: str) -> Workflow:
    _check_version(document)
    specified = _tasks_by_id(document, _SPECIFICATION)
    parents = _parents(specified)
    order = _order(parents)
    executed = _tasks_by_id(document, _EXECUTION)
    # Other systems do not agree on what they count there, so theirs are taken to use one core.
    system = document.get("runtimeSystem")
    has_cores = isinstance(system, dict) and system.get("name") == "Tidemill"
    tasks = []
    for task_id in order:
        record = executed.get(task_id, {})
        kind = _kind(task_id, specified[task_id], record)
        runtime, cores = _runtime(task_id, record), _cores(task_id, record) if has_cores else 1
        tasks.append(WorkflowTask(task_id, kind, runtime, parents[task_id], cores=cores))
    name = _name_of(document, "the workflow") or default_name
    return Workflow(printable(name), tuple(tasks))


def _check_version(document: Any) -> None:
    supported = " or ".join(VERSIONS)
    if not isinstance(document, dict):
        raise _Fault(f"the top level is not a JSON object. Give a WfFormat {supported} trace.")
    version = document.get("schemaVersion")
    if version is None:
        raise _Fault(f"schemaVersion is missing. Give a WfFormat {supported} trace.")
    if not isinstance(version, str | float) or str(version).strip() not in VERSIONS:
        raise _Fault(
            f"schemaVersion {quote(version)} is not supported. Convert the trace to {supported}; "
            "WfFormat's wfcommons-migrate-instance.py does that for older ones."
        )


def _tasks_by_id(document: dict[str, Any], where: str) -> dict[str, dict[str, Any]]:
    tasks: dict[str, dict[str, Any]] = {}
    for index, task in enumerate(_task_list(document, where)):
        if not isinstance(task, dict):
            raise _Fault(f"{where}[{index}] is {quote(task)}. Make it an object with an id.")
        if task.get("id") in (None, ""):
            raise _Fault(f"{where}[{index}] has no id. Give it one.")
        task_id = _identifier(task["id"], f"the id of {where}[{index}]")
        if task_id in tasks:
            raise _Fault(
                f"duplicate task id {quote(task_id)} at {where}[{index}]. Give each task its own."
            )
        tasks[task_id] = task
    return tasks


def _task_list(document: dict[str, Any], where: str) -> list[Any]:
    node: Any = document
    fields = where.split(".")
    for depth, field in enumerate(fields):
        if not isinstance(node, dict):
            holder = ".".join(fields[:depth])
            raise _Fault(f"{holder} is {quote(node)}. Make it an object that holds {field!r}.")
        node = node.get(field)
        if node is None:
            needed = "their recorded runtimes" if where == _EXECUTION else "their dependencies"
            raise _Fault(
                f"{'.'.join(fields[: depth + 1])} is missing. "
                f"Give a trace that lists the tasks and {needed} under {where}."
            )
    if not isinstance(node, list) or not node:
        raise _Fault(f"{where} is {quote(node)}. Make it a list of at least one task.")
    return node


def _identifier(value: object, subject: str) -> str:
    if isinstance(value, bool) or not isinstance(value, str | int):
        raise _Fault(f"{subject} is {quote(value)}. Make it a task's id, in quotes.")
    text = str(value)
    # Ids are shown in terminals and sent as UTF-8.
    if not text.isprintable():
        raise _Fault(f"{subject}, {quote(text)}, has an unprintable character. Remove it.")
    return text


def _parents(tasks: dict[str, dict[str, Any]]) -> dict[str, tuple[str, ...]]:
    """Unite the edges that either end declares, without repeats."""
    parents: dict[str, dict[str, None]] = {}
    for task_id, task in tasks.items():
        if "parents" not in task and "children" not in task:
            raise _Fault(
                f"task {quote(task_id)} has neither 'parents' nor 'children'. "
                "Add them, as empty lists if it has none."
            )
        parents[task_id] = dict.fromkeys(_relatives(tasks, task_id, "parents", "parent"))
    for task_id in tasks:
        for child in _relatives(tasks, task_id, "children", "child"):
            parents[child][task_id] = None
    return {task_id: tuple(ids) for task_id, ids in parents.items()}


def _relatives(tasks: dict[str, dict[str, Any]], task_id: str, field: str, noun: str) -> list[str]:
    listed = tasks[task_id].get(field)
    if listed is None:
        return []
    task = f"task {quote(task_id)}"
    if not isinstance(listed, list):
        raise _Fault(f"{field!r} of {task} is {quote(listed)}. Make it a list of task ids.")
    # The schema allows an empty string here, though no task can have that id.
    ids = [_identifier(item, f"a {noun} of {task}") for item in listed if item != ""]
    for other in ids:
        if other not in tasks:
            raise _Fault(
                f"{task} has the {noun} {quote(other)}, which is missing from {_SPECIFICATION}. "
                f"Add that task, or remove it from {field!r}."
            )
    return ids


def _order(parents: dict[str, tuple[str, ...]]) -> list[str]:
    try:
        return topological_order(parents)
    except CycleError as error:
        steps = [quote(task_id) for task_id in error.cycle[:_CYCLE_SHOWN]]
        if len(error.cycle) > _CYCLE_SHOWN:
            steps.append(f"({len(error.cycle) - _CYCLE_SHOWN:,} more)")
        raise _Fault(
            f"the tasks form a cycle: {' -> '.join([*steps, steps[0]])}. "
            "Remove one of these dependencies from both 'parents' and 'children'."
        ) from None


def _runtime(task_id: str, record: dict[str, Any]) -> float:
    value = record.get("runtimeInSeconds")
    if value is None:
        raise _Fault(
            f"task {quote(task_id)} has no runtimeInSeconds. Give it one under {_EXECUTION}."
        )
    seconds = _number(value)
    if not 0 <= seconds < math.inf:
        raise _Fault(
            f"runtimeInSeconds of task {quote(task_id)} is {quote(value)}. "
            "Give a finite number of seconds, 0 or more, such as 1.5."
        )
    return seconds


def _cores(task_id: str, record: dict[str, Any]) -> int:
    if not 1 <= (cores := _number(value := record.get("coreCount", 1))) < math.inf:
        raise _Fault(f"coreCount of task {quote(task_id)} is {quote(value)}. Give 1 or more.")
    return math.ceil(cores)


def _number(value: Any) -> float:
    try:
        return math.nan if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, OverflowError):
        return math.nan


def _with_files(workflow: Workflow, document: dict[str, Any]) -> Workflow:
    sizes = _file_sizes(document["workflow"]["specification"].get("files") or [])
    specified = _tasks_by_id(document, _SPECIFICATION)
    tasks = tuple(
        dataclasses.replace(
            task,
            inputs=_files_of(task.id, specified[task.id], "inputFiles", sizes),
            outputs=_files_of(task.id, specified[task.id], "outputFiles", sizes),
        )
        for task in workflow.tasks
    )
    return Workflow(workflow.name, tasks, sizes)


def _file_sizes(files: Any) -> dict[str, float]:
    if not isinstance(files, list):
        raise _Fault(f"{_FILES} is {quote(files)}. Make it a list of files.")
    sizes: dict[str, float] = {}
    for index, file in enumerate(files):
        if not isinstance(file, dict) or not isinstance(file.get("id"), str | int):
            raise _Fault(f"{_FILES}[{index}] is {quote(file)}. Make it an object with an id.")
        name, size = str(file["id"]), _number(file.get("sizeInBytes"))
        if not 0 <= size < math.inf:
            raise _Fault(
                f"sizeInBytes of file {quote(name)} is {quote(file.get('sizeInBytes'))}. "
                "Give a finite number, 0 or more."
            )
        if sizes.setdefault(name, size) != size:
            raise _Fault(f"file {quote(name)} has two sizes in {_FILES}. Remove one.")
    return sizes


def _files_of(
    task_id: str, task: dict[str, Any], field: str, sizes: dict[str, float]
) -> tuple[str, ...]:
    listed = task.get(field) or []
    if not isinstance(listed, list):
        raise _Fault(
            f"{field!r} of task {quote(task_id)} is {quote(listed)}. Make it a list of file ids."
        )
    for name in listed:
        if not isinstance(name, str | int) or str(name) not in sizes:
            raise _Fault(
                f"task {quote(task_id)} has the file {quote(name)}, which is missing from "
                f"{_FILES}. Add it with its sizeInBytes, or remove it from {field!r}."
            )
    return tuple(dict.fromkeys(map(str, listed)))


def _name_of(holder: dict[str, Any], subject: str) -> str:
    name = holder.get("name")
    if isinstance(name, list | dict):
        raise _Fault(f"the name of {subject} is {quote(name)}. Make it text.")
    return "" if name is None else str(name).strip()


def _kind(task_id: str, task: dict[str, Any], record: dict[str, Any]) -> str:
    """WfFormat has no field for this, and each workflow system names its tasks differently."""
    name = _name_of(task, f"task {quote(task_id)}") or task_id
    command = record.get("command")
    program = command.get("program") if isinstance(command, dict) else None
    if isinstance(program, str) and name.startswith(f"{program}_{program}"):
        kind = program  # Pegasus: the program, then a job name that may hold an input's name.
    elif name.isupper() and re.fullmatch(r"(?:\w++\.)++[A-Z]\w*+", name):
        kind = name.rpartition(".")[2]  # Nextflow: the process, after the workflows around it.
    else:
        kind = name
    kind = re.sub(r"(?:^|[-_. ])(?:ID)?\d++$", "", kind)
    return printable(kind[:_KIND_LENGTH]) or "task"
