import json
import math
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tidemill.model.graph import CycleError, topological_order
from tidemill.workflows import wfformat
from tidemill.workflows.wfformat import Workflow, WorkflowError, WorkflowTask, read_workflow

TRACES = Path(__file__).parents[3] / "shared/data/workflows"

TRACE = json.dumps(
    {
        "name": "caf\xe9",
        "schemaVersion": "1.5",
        "workflow": {
            "specification": {
                "tasks": [
                    {"name": "merge_ID03", "id": "c", "parents": ["a"], "children": []},
                    {"name": "work_ID02", "id": "b", "parents": [], "children": ["c"]},
                    {"name": "work_ID01", "id": "a", "parents": [], "children": ["b", "c"]},
                ]
            },
            "execution": {
                "tasks": [
                    {"id": "a", "runtimeInSeconds": 1.25},
                    {"id": "b", "runtimeInSeconds": 0},
                    {"id": "c", "runtimeInSeconds": 3},
                ]
            },
        },
    },
    ensure_ascii=False,
)
EXPECTED = Workflow(
    "caf\xe9",
    (
        WorkflowTask("a", "work", 1.25, ()),
        WorkflowTask("b", "work", 0, ("a",)),
        WorkflowTask("c", "merge", 3, ("a", "b")),
    ),
)


def read(folder, content):
    path = folder / "trace.json"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_workflow(path)


@pytest.mark.parametrize(
    "content",
    [
        TRACE,
        TRACE.replace('"1.5"', '"1.6", "metrics": {"numberOfTasks": 3}'),
        TRACE.replace('"1.5"', "1.5"),
        TRACE.encode("utf-8-sig"),
        TRACE.encode("utf-16"),
        TRACE.replace(", ", ",\r\n"),
        TRACE.replace("1.25", '"1.25"'),
        TRACE.replace('"parents"', '"Parents"').replace("runtimeInSeconds", "runtime_in_seconds"),
        TRACE.replace("[]", "null"),
        TRACE.replace("[]", '[""]'),
        TRACE.replace('["a"]', '["a", "a"]'),
    ],
    ids=range(11),
)
def test_tasks_come_in_order_with_edges_from_both_ends(tmp_path, content):
    assert read(tmp_path, content) == EXPECTED


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"1.5"', '"1.4"', "schemaVersion '1.4' is not supported. Convert"),
        ("schemaVersion", "version", "schemaVersion is missing"),
        ('"execution"', '"other"', "workflow.execution is missing"),
        ('"execution"', '"execution": 1, "other"', "workflow.execution is 1"),
        ('"tasks"', '"tasks": [], "other"', "at least one task"),
        ('"tasks": [', '"tasks": [7, ', r"tasks\[0\] is 7"),
        ('"id": "b", "parents"', '"parents"', r"tasks\[1\] has no id"),
        ('"id": "b", "parents"', '"id": "c", "parents"', "duplicate task id 'c'.*specification"),
        ('"id": "b", "run', '"id": "a", "run', "duplicate task id 'a'.*execution"),
        ('"id": "b", "run', '"id": "z", "run', "task 'b' has no runtimeInSeconds"),
        ('["a"]', '["z"]', "task 'c' has the parent 'z', which is missing"),
        ('["c"]', '["z"]', "task 'b' has the child 'z', which is missing"),
        ('["a"]', '"a"', "Make it a list"),
        ('["a"]', '[["a"]]', "a parent of task 'c'"),
        ('["a"]', '["\\u001b[2J\\n"]', r"\\x1b\[2J\\n"),
        ('["a"]', '["a"], "parents": []', "'parents' twice"),
        (', "parents": ["a"], "children": []', "", "neither 'parents' nor 'children'"),
        ('["a"]', '["c"]', "cycle: 'c' -> 'c'"),
        ('["c"]', '["a"]', "cycle: 'a' -> 'b' -> 'a'"),
        *[
            ("1.25", runtime, "runtimeInSeconds of task 'a'")
            for runtime in ("-1", "NaN", "Infinity", "1e999", "9" * 400, "true", '"1,25"', "[]")
        ],
        ("1.25", "9" * 5000, "too many digits"),
        ("1.25", "\n1.25,", "not valid JSON at line 2"),
        (TRACE, "", "empty"),
        (TRACE, "[]", "top level"),
        (TRACE, "[" * 200_000, "nested too deeply"),
    ],
    ids=lambda text: text[:20],
)
def test_a_fault_is_one_line_that_names_the_file(tmp_path, old, new, message):
    with pytest.raises(WorkflowError, match=message) as raised:
        read(tmp_path, TRACE.replace(old, new))
    assert str(raised.value).startswith(f"{tmp_path / 'trace.json'}: ")
    assert str(raised.value).isprintable()


def test_files_that_cannot_be_read(tmp_path, monkeypatch):
    with pytest.raises(WorkflowError, match=r"a\\nb: there is no such file"):
        read_workflow(tmp_path / "a\nb")
    with pytest.raises(WorkflowError, match="this is a folder"):
        read_workflow(tmp_path)
    with pytest.raises(WorkflowError, match="Save the file as UTF-8"):
        read(tmp_path, TRACE.encode("latin-1"))
    monkeypatch.setattr(wfformat, "MAX_FILE_SIZE", 100)
    with pytest.raises(WorkflowError, match="limit of 100 bytes"):
        read(tmp_path, TRACE)


def test_a_long_cycle_is_abridged(tmp_path):
    count = 20_000
    tasks = [{"id": n, "parents": [(n + 1) % count]} for n in range(count)]
    trace = {"schemaVersion": "1.6", "workflow": {"specification": {"tasks": tasks}}}
    with pytest.raises(WorkflowError, match=r"'19995' -> \(19,994 more\) -> '0'\."):
        read(tmp_path, json.dumps(trace))


@pytest.mark.parametrize(
    ("name", "program", "kind"),
    [
        ("mProject_ID0000001", "mProject", "mProject"),
        ("map_map_reads_s_1_sequence_2_ID0000076", "map", "map"),
        ("cat_blast_ID000042", "cat", "cat_blast"),
        ("PIPELINE.ALIGN.SAMTOOLS_SORT", "samtools sort \\\n -o x", "SAMTOOLS_SORT"),
        ("run.py_00000012", "python", "run.py"),
        ("chr21", None, "chr21"),
        ("ID0000001", None, "task"),
    ],
)
def test_kinds(tmp_path, name, program, kind):
    command = json.dumps({"program": program})
    trace = TRACE.replace("work_ID01", name).replace("1.25", f'1.25, "command": {command}')
    assert read(tmp_path, trace).tasks[0].kind == kind


@pytest.mark.skipif(not TRACES.is_dir(), reason="the shared traces are not beside the checkout")
@pytest.mark.parametrize(
    ("name", "tasks", "edges", "work", "critical_path", "kinds"),
    [
        ("montage-chameleon-2mass-01d-001", 103, 231, 362.6, 21.1, 8),
        ("epigenomics-chameleon-ilmn-1seq-100k-001", 125, 153, 2578.3, 143.4, 8),
        ("1000genome-chameleon-4ch-100k-001", 104, 152, 8609.9, 329.7, 5),
        ("blast-chameleon-small-001", 43, 120, 382.9, 10.4, 4),
        ("cutandrun-dirt02-001", 120, 196, 904.3, 317.0, 60),
    ],
)
def test_real_traces(name, tasks, edges, work, critical_path, kinds):
    workflow = read_workflow(TRACES / f"{name}.json")
    finish = {}
    for task in workflow.tasks:
        finish[task.id] = task.runtime + max((finish[p] for p in task.parents), default=0)
    assert len(finish) == tasks
    assert sum(len(task.parents) for task in workflow.tasks) == edges
    assert round(math.fsum(task.runtime for task in workflow.tasks), 1) == work
    assert round(max(finish.values()), 1) == critical_path
    assert len({task.kind for task in workflow.tasks}) == kinds


@settings(derandomize=True, max_examples=300)
@given(st.lists(st.lists(st.integers(0, 7), max_size=2), min_size=8, max_size=8))
def test_any_graph_gives_a_valid_order_or_a_real_cycle(lists):
    parents = dict(enumerate(lists))
    try:
        order = topological_order(parents)
    except CycleError as error:
        cycle = error.cycle
        assert len(set(cycle)) == len(cycle) > 0
        assert all(cycle[i - 1] in parents[node] for i, node in enumerate(cycle))
    else:
        assert sorted(order) == list(parents)
        assert all(set(parents[node]) <= set(order[:i]) for i, node in enumerate(order))


def test_a_long_chain_needs_no_recursion():
    count = 100_000
    parents = {n: [n - 1] if n else [] for n in reversed(range(count))}
    assert topological_order(parents) == list(range(count))
