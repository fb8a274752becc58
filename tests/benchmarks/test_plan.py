from benchmarks.race.plan import plan_trials
from benchmarks.race.rows import ROWS
from benchmarks.race.systems import SYSTEMS


def test_systems_take_turns_and_each_run_starts_with_another() -> None:
    trials = plan_trials([ROWS["map"]], [SYSTEMS["dask"], SYSTEMS["pool"]], runs=2)
    assert [trial.system for trial in trials] == ["dask", "pool", "pool", "dask"]


def test_tidemill_runs_in_four_variants_and_pools_skip_graphs() -> None:
    trials = plan_trials([ROWS["chain"]], [SYSTEMS["tidemill"], SYSTEMS["pool"]], runs=1)
    assert [trial.system for trial in trials] == ["tidemill"] * 4
    assert len({trial.variant for trial in trials}) == 4


def test_rows_of_one_workload_share_a_trial() -> None:
    (trial,) = plan_trials([ROWS["array-time"], ROWS["array-copies"]], [SYSTEMS["dask"]], runs=1)
    assert trial.rows == ("array-time", "array-copies")
