import os

import pytest

from tests.simulation import campaign_chaos
from tests.simulation.chaos import Chaos, Endings
from tests.support import ROOT, run_python


@pytest.mark.parametrize("seed", [*range(200), 315, 814, 2331])
def test_results_equal_a_serial_run(seed):
    assert Chaos(seed).play()


@pytest.mark.parametrize("seed", range(30))
def test_results_equal_a_serial_run_on_nodes_that_are_about_to_end(seed):
    assert Endings(seed).play()


def test_a_seed_replays_exactly_in_another_process():
    runs = [
        run_python(
            "-m",
            "tests.simulation.chaos",
            0,
            10,
            cwd=ROOT,
            env={**os.environ, "PYTHONHASHSEED": each},
        )
        for each in "12"
    ]
    assert runs[0].stdout == runs[1].stdout
    assert "10 of 10" in runs[0].stdout


@pytest.mark.parametrize("seed", [*range(40), 91, 463, 3007])
def test_a_campaign_loses_and_repeats_nothing_when_its_scheduler_is_killed(seed):
    campaign_chaos.play(seed)


@pytest.mark.long
@pytest.mark.parametrize("first", range(100, 400, 100))
def test_a_campaign_survives_many_more_kills(first):
    assert sum(map(campaign_chaos.play, range(first, first + 100))) > 200
