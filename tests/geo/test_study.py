import csv
import json
from collections import Counter

import pytest

from tests.geo.made_up import graph_of, system_of, trace
from tests.support import cli_runner, run_python, write_script
from tidemill.cli import main
from tidemill.geo.planners.catalogue import PLANNERS
from tidemill.geo.study import grid
from tidemill.geo.study.records import Row
from tidemill.geo.study.statistics import summarise

QUICK = ("geo", "compare", "--quick", "--workflow", "fan.json", "--workers", "1", "--out", "out")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    (tmp_path / "fan.json").write_text(trace())
    monkeypatch.chdir(tmp_path)


def test_the_grid_is_fully_crossed_and_each_fifth_is_balanced():
    assert len(set(grid.full_grid(grid.SOURCES, repeats=2))) == 450
    fifth = grid.full_grid(grid.SOURCES, repeats=1, fifths=1)
    for factor in ("workflows", "rho"):
        counts = Counter((cell.recipe, cell.tasks, getattr(cell, factor)) for cell in fifth)
        assert list(counts.values()) == [1] * 45
    assert [cell[1:4] for cell in grid.quick_grid(grid.SOURCES, 1)] == [
        (40, 100, 0.2),
        (40, 100, 1.0),
    ] * 3


def test_instances_fall_on_every_day_of_the_prices():
    system, pool = system_of([0.1] * 72), [graph_of([1])]
    cells = grid.full_grid([("r", 1)], repeats=1)
    instances = [grid.make_instance(system, pool, c, grid.Purpose.EVALUATION, 0) for c in cells]
    days = {frozenset((each.release - 1) // 86400 for each in day) for day in instances}
    assert days == {frozenset([0]), frozenset([1]), frozenset([2])}


def rows_of(**costs):
    return [
        Row("r", 40, 100, 0.2, name, cost, 1, 0.5, repeat, 10, 2, -9.0)
        for name, each in costs.items()
        for repeat, cost in enumerate(each)
    ]


def test_savings_are_against_the_best_published_planner():
    totals = summarise(rows_of(dews=[2, 8], ecwsd=[1, 10], tidemill=[1, 7]))
    saving = {"against": "dews", "mean": 20, "low": 12.5, "high": 50}
    assert (totals["tidemill"]["saving"], totals["tidemill"]["violations"]) == (saving, 2)
    assert totals["dews"]["rpd"]["mean"] == pytest.approx((100 + 100 / 7) / 2)


def test_negative_bills_are_compared_by_difference():
    totals = summarise(rows_of(dews=[-2, -2], tidemill=[-3, -3]))
    assert (totals["dews"]["excess"]["mean"], totals["tidemill"]["saving"]["mean"]) == (1, 50)


@pytest.mark.long
def test_a_study_carries_on_from_a_cut_file_and_refuses_another_seed(tmp_path):
    first = run_python("-m", "tidemill", *QUICK, "--json")
    assert first.returncode == 0, first.stderr
    totals = json.loads(first.stdout)
    assert tuple(totals) == PLANNERS
    assert all(totals["tidemill"]["cost"] <= each["cost"] for each in totals.values())
    for name in ("summary.md", "summary.json", "totals.png", "factors.png"):
        assert (tmp_path / "out" / name).stat().st_size
    runs = tmp_path / "out" / "runs.csv"
    before = runs.read_text()
    assert before.startswith("recipe,N,n,rho,planner,cost,violations,seconds,")
    runs.write_text(before[:-9])

    second = run_python("-m", "tidemill", *QUICK)
    assert "Carrying on from 13 runs" in second.stderr and "| lower bound" in second.stdout
    old, new = (list(csv.reader(text.splitlines())) for text in (before, runs.read_text()))
    assert (new[:-1], new[-1][:7]) == (old[:-1], old[-1][:7])

    refused = cli_runner().invoke(main, [*QUICK, "--seed", "1"])
    assert refused.exit_code == 2 and "differ from these in their seed" in refused.stderr


def test_what_a_planner_prints_stays_out_of_the_json(tmp_path):
    source = """
        import os
        from tidemill import geo

        os.write(1, b"imported\\n")

        class Noisy:
            def __init__(self, system, seed):
                print("built")
                self.inner = geo.make_planner("dews", system)

            def plan(self, batch, now):
                return self.inner.plan(batch, now)
    """
    write_script(tmp_path, source, "mine.py")
    done = run_python("-m", "tidemill", *QUICK, "--planner", "mine:Noisy", "--json")
    assert list(json.loads(done.stdout)) == ["mine:Noisy"]
    assert "imported" in done.stderr and "built" in done.stderr


def test_a_users_planner_is_run_and_checked(tmp_path):
    source = """
        from tidemill.geo import Plan

        class Reckless:
            def __init__(self, system, seed): pass
            def plan(self, batch, now):
                return [Plan(each, [0] * 4, [now] * 4) for each in batch]
    """
    write_script(tmp_path, source, "mine.py")
    done = run_python("-m", "tidemill", *QUICK, "--planner", "mine:Reckless")
    assert done.returncode == 1 and "Traceback" not in done.stderr
    assert "mine:Reckless failed on fan" in done.stderr and "before its parent" in done.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((*QUICK, "--planner", "best"), "no planner 'best'"),
        ((*QUICK, "--prices", "none.csv"), "none.csv: there is no such file"),
        ((*QUICK, "--weights", "fan.json"), "no usable weights"),
        ((*QUICK, "--out", "fan.json"), "cannot be written"),
        ((*QUICK, "--workflow", "fan.json"), "Two workflow files"),
        ((*QUICK, "--fifths", "1"), "Remove it, or --quick"),
        (("geo", "train", "--out", "."), "is a folder"),
        (("geo", "train", "--discount", "nan"), "below 1"),
    ],
)
def test_bad_input_gets_one_line(arguments, message):
    result = cli_runner().invoke(main, arguments)
    assert (result.exit_code, result.stdout, result.stderr.count("\n")) == (2, "", 1)
    assert message in result.stderr


def test_a_missing_extra_is_named():
    program = "import sys; sys.modules['numpy'] = None; from tidemill.cli import main; main()"
    done = run_python("-c", program, *QUICK)
    assert done.returncode == 1 and done.stderr.endswith("pip install '.[geo]'\n")
