import dataclasses
import json
from xml.etree import ElementTree

import pytest

from tests.support import cli_runner
from tidemill.cli import main
from tidemill.stress import report
from tidemill.stress.census import Census
from tidemill.stress.verdict import Plan, Record, Sample, errors_in, failures

OFF, ON, GOING = "idle+cloud+powered_down", "idle+cloud", "idle+cloud+powering_down"


def samples(*nodes):
    return [Sample(float(when), count, count, 0) for when, count in enumerate(nodes)]


def record(**changes):
    plan = Plan(nodes=3, job_duration=1, idle_time=60, max_time=600, is_direct=False)
    good = Record(plan, "debug", 2, samples(0, 3, 0), 3, submitted=12, completed=12, files=12)
    return dataclasses.replace(good, **changes)


def test_a_run_that_meets_every_condition_passes():
    assert failures(record()) == []


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"samples": samples(0, 2, 0)}, "peak was 2 nodes, not 3"),
        ({"samples": samples(0, 4, 0)}, "peak was 4 nodes, not 3"),
        ({"samples": samples(0, 3, 1)}, "end was 1 node, not 0"),
        ({"gate_nodes": 2}, "gate ran on 2 nodes"),
        ({"files": 11}, "11 files, not 12"),
        ({"files": 13}, "13 files, not 12"),
        ({"completed": 11}, "11 of 12 jobs"),
        ({"errors": ["Job 4: error"]}, "1 error"),
        ({"cut_short": "It was interrupted."}, "interrupted"),
    ],
)
def test_each_condition_fails_a_run_by_itself(change, words):
    (failure,) = failures(record(**change))
    assert words in failure


@pytest.mark.parametrize(
    ("line", "is_error"),
    [
        ("slurmstepd-n1: error: *** JOB 4 ON n1 CANCELLED ***", True),
        ("2026-01-01 10:00:00,000 ERROR It broke.", True),
        ("ModuleNotFoundError: No module named 'tidemill'", True),
        ("slurm_script: line 12: module: command not found", True),
        ("Loading /home/error-analysis/error.sh", False),
        ("2026-01-01 10:00:00,000 INFO Worker 'default-0-1' joined.", False),
    ],
)
def test_errors_in_logs(line, is_error):
    assert errors_in({"Job 4": f"Hello\n{line}\n"}) == [f"Job 4: {line}"] * is_error


def test_a_node_that_was_woken_counts_until_it_is_off_or_has_other_work():
    census = Census(["fixed", "a", "b", "hidden"], {"fixed": "idle", "a": OFF, "b": OFF})
    assert census.count(set(), {"fixed": "allocated", "a": OFF, "b": ON}) == 0
    assert census.count({"fixed", "a", "b", "hidden"}, {}) == 4
    assert census.count(set(), {"fixed": "idle", "a": ON, "b": GOING, "hidden": ON}) == 3
    assert census.count(set(), {"fixed": "idle", "a": OFF, "b": "mixed+cloud"}) == 0


def test_the_report_keeps_text_as_text(tmp_path):
    name = "<script>&\x1b[31m\udcff"
    report.write(record(partition=name, errors=[name], logs={"Job 1": name}), tmp_path)
    figures = json.loads((tmp_path / "report.json").read_text())
    assert (figures["passed"], figures["errors"], figures["partition"]) == (False, 1, name)
    assert "<script>&" in "".join(ElementTree.parse(tmp_path / "nodes.svg").getroot().itertext())
    assert "\x1b" not in (tmp_path / "summary.txt").read_text()


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        ("", 2, "--nodes 8"),
        ("--nodes 0", 2, "1 or more"),
        ("--nodes many", 2, "1 or more"),
        ("--nodes 2 --job-duration -1", 2, "--job-duration"),
        ("--nodes 2 --idle-time nan", 2, "--idle-time"),
        ("--nodes 2 --max-time 15", 2, "more than twice"),
        ("--nodes 2 --report /dev/null/report", 2, "--report"),
        ("--nodes 2", 1, "login node"),
    ],
)
def test_a_mistake_is_one_line(tmp_path, monkeypatch, arguments, status, words):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(tmp_path))
    result = cli_runner().invoke(main, ["stress", *arguments.split()])
    (line,) = (result.stdout + result.stderr).splitlines()
    assert (result.exit_code, words in line) == (status, True)
    assert not list(tmp_path.iterdir())
