import gzip
import json

import pytest

from tests.support import ROOT, cli_runner
from tidemill.cli import main
from tidemill.simulation.batch_system import Partition
from tidemill.simulation.rehearsal import lower_bounds, rehearse, scaled
from tidemill.simulation.rules import Default
from tidemill.workflows.traces import read_trace
from tidemill.workflows.wfformat import WorkflowError

DATA = ROOT.parent / "shared" / "data"
needs_data = pytest.mark.skipif(not DATA.is_dir(), reason="needs ../shared/data")
LOG = """; Version: 2.2
1 500 -1 100 4 -1 -1 4 -1 -1 1 7 1 2 -1 -1 -1 -1
2 560 -1 -1 -1 -1 -1 8 -1 -1 5 7 1 2 -1 -1 -1 -1
3 1500 -1 50 -1 -1 -1 2 -1 -1 1 8 1 -1 -1 -1 -1 -1
"""


@pytest.fixture
def log(tmp_path):
    (tmp_path / "jobs.swf").write_text(LOG)
    return tmp_path / "jobs.swf"


def simulate(*arguments):
    return cli_runner().invoke(main, ["simulate", *map(str, arguments)])


def cases(*arguments):
    result = simulate(*arguments, "--json")
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)["cases"]


def test_figures_that_can_be_worked_out_by_hand(log):
    (case,) = cases(log, "--queue-wait", "30s", "--launch", 0, "--maximum-jobs", 3)
    policies = case["policies"]
    assert list(policies) == ["default", "base", "task-count", "fixed-1", "fixed-2", "fixed-3"]
    assert policies["fixed-2"]["makespan_s"] == pytest.approx(1050, abs=0.1)
    assert policies["fixed-2"]["core_hours"] == pytest.approx(8 * 1020 / 3600, rel=1e-3)
    assert policies["task-count"]["makespan_s"] == pytest.approx(1080, abs=1.1)
    assert policies["task-count"]["core_hours"] == pytest.approx(4 * (220 + 50) / 3600, rel=0.01)
    assert policies["default"]["core_hours"] == pytest.approx(4 * (130 + 50) / 3600, rel=0.01)
    assert policies["default"]["core_hours_if_left_open"] == pytest.approx(4 * 210 / 3600, rel=0.01)
    assert case["lower_bounds"] == {"makespan_s": 1050, "core_hours": 500 / 3600}


def test_a_table_and_a_plot_for_several_queue_waits(log, tmp_path):
    result = simulate(
        log,
        "--queue-wait",
        "0,10m",
        "--policy",
        "default",
        "--policy",
        "fixed-3",
        "--plot",
        tmp_path / "plot.svg",
    )
    assert result.stdout.count("lower bound") == result.stdout.count("fixed-3") == 2
    assert "Queue wait 10m" in (tmp_path / "plot.svg").read_text()


@pytest.mark.long
@needs_data
@pytest.mark.parametrize("name", ["1000genome", "blast", "cutandrun", "epigenomics", "montage"])
def test_no_baseline_beats_the_default_on_both_counts_and_none_beats_the_bounds(name):
    for case in cases(next(DATA.glob(f"workflows/{name}*.json")), "--queue-wait", "0,30s,10m"):
        ours, bounds = case["policies"]["default"], case["lower_bounds"]
        for theirs in case["policies"].values():
            assert any(theirs[figure] >= 0.95 * ours[figure] for figure in bounds)
            assert all(theirs[figure] >= bound for figure, bound in bounds.items())


@pytest.mark.long
@needs_data
def test_smaller_jobs_and_history_lower_the_bill_of_the_default_policy_alone():
    path = next(DATA.glob("workflows/more/bwa*.json"))
    whole, small, second, hasty = (
        cases(path, "--queue-wait", "30s", "--policy", "default,base", *flags.split())[0]
        for flags in ("", "--min-cores 1", "--min-cores 1 --with-history", "--prefer time")
    )
    for case in (small, second, hasty):
        assert case["lower_bounds"] == whole["lower_bounds"]
        assert case["policies"]["base"] == whole["policies"]["base"]
    whole, small, second, hasty = (c["policies"]["default"] for c in (whole, small, second, hasty))
    assert small["core_hours"] < 0.8 * whole["core_hours"] < hasty["core_hours"]
    assert second["makespan_s"] < 0.95 * small["makespan_s"]
    assert hasty["makespan_s"] < whole["makespan_s"]


def test_a_run_waits_behind_the_jobs_of_a_queue_log(log):
    flags = ["--queue-log", log, "--maximum-jobs", 1, "--policy", "fixed-1", "--first", 1]
    for start, makespan in (("0", 201), ("60s", 141), ("200s", 101)):
        (case,) = cases(log, *flags, "--queue-start", start)
        assert case["policies"]["fixed-1"]["makespan_s"] == pytest.approx(makespan, abs=1.1)
    assert "Lower --queue-start" in simulate(log, *flags, "--queue-start", "1d").stderr
    assert "Lower --cores" in simulate(log, *flags, "--cores", 5).stderr


def test_a_folder_that_is_no_campaign_is_refused(tmp_path):
    assert "holds no campaign" in simulate(tmp_path).stderr


@needs_data
@pytest.mark.parametrize("name", ["KTH", "NASA"])
def test_real_job_logs(name):
    path = next(DATA.glob(f"traces/{name}*.swf"))
    assert len({task.id.split(".")[0] for task in read_trace(path).tasks}) == 3000
    (case,) = cases(path, "--first", 20, "--policy", "default,base", "--walltime", "3 days")
    for figures in case["policies"].values():
        assert figures["failed"] == 0
        assert figures["makespan_s"] >= case["lower_bounds"]["makespan_s"]


@pytest.mark.parametrize(
    "saved",
    [
        LOG.encode("utf-16"),
        LOG.replace("\n", "\r\n").encode("utf-8-sig"),
        LOG.replace("\n", "\r").encode(),
        LOG.replace(" ", "\t").replace("\n", " ; a note\n\n").encode(),
        "\n".join(reversed(LOG.replace(" 100 ", " 100.0 ").splitlines())).encode(),
    ],
)
def test_a_log_as_people_save_it(log, tmp_path, saved):
    (tmp_path / "saved.txt").write_bytes(saved)
    tasks = read_trace(tmp_path / "saved.txt").tasks
    assert [(each.submitted, each.runtime) for each in tasks] == [(0, 100)] * 4 + [(1000, 50)] * 2


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (LOG.replace("7 1 2 ", "7 1 ", 1).encode(), "line 2: a job has 18 fields"),
        (LOG.replace(" 100 ", " nan ").encode(), "line 2: 'nan' is not a number"),
        (LOG.replace(" 100 4 ", " 100 2000000 ").encode(), "limit is 1,000,000"),
        (b"; only a header\n", "no job"),
        (gzip.compress(LOG.encode(), mtime=0), "gunzip"),
    ],
)
def test_a_bad_log_is_named_with_its_cause(log, content, message):
    log.write_bytes(content)
    with pytest.raises(WorkflowError, match=f"jobs.swf.*{message}"):
        read_trace(log)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--policy", "clever"], "no policy 'clever'"),
        (["--policy", "fixed-17"], "from 1 to 16"),
        (["--queue-wait", "soon"], "--queue-wait: 'soon' is not a duration"),
        (["--walltime", "90s"], "Raise --walltime"),
        (["--min-cores", "5"], "more than a job's 4 cores"),
        (["--queue-start", "1d"], "Give --queue-log too"),
        (["--queue-log", "absent.swf"], "absent.swf: there is no such file"),
        (["--time-scale", "1e300"], "100 years"),
        (["--plot", "nowhere/plot.png"], "folder that exists"),
    ],
)
def test_bad_options_give_one_line(log, options, message):
    result = simulate(log, *options)
    assert (result.exit_code, result.stderr.count("\n")) == (2, 1)
    assert message in result.stderr


@needs_data
def test_a_full_pool_still_starts_the_critical_path_first():
    """As a live cluster does, which takes 11 s. Run depth first, the stages take 13.4 s."""
    partition = Partition(1, 16, launch=0.05, is_local=True)
    workflow = read_trace(next((DATA / "workflows").glob("1000genome*")))
    workflow = scaled(workflow, 10 / lower_bounds(workflow, partition)[0])
    assert rehearse(workflow, partition, Default()).makespan < 11.5
