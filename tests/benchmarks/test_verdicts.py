import math

import pytest

from benchmarks.race.results import Results
from benchmarks.race.rows import ROWS
from benchmarks.race.verdicts import Outcome, find_losses, judge, lead, passed

from .made_up import made_up, with_variant


def outcomes(results: Results) -> list[tuple[Outcome, float | None]]:
    return [(verdict.outcome, verdict.reached) for verdict in judge(results)]


@pytest.mark.parametrize(
    ("row", "ours", "theirs", "expected"),
    [
        ("map", 300, 10, 30),
        ("round-trip", 1, 10, 10),
        ("queued-memory", 0, 10, math.inf),
        ("queued-memory", -1, 10, math.inf),
        ("queued-memory", 0, 0, 1),
    ],
)
def test_lead_follows_the_rows_direction(
    row: str, ours: float, theirs: float, expected: float
) -> None:
    assert lead(ROWS[row], ours, theirs) == expected


def test_medians_exactly_at_the_bar_meet_it() -> None:
    results = made_up("map", tidemill=[1, 3000, 3001], dask=[99, 100, 5000])
    assert outcomes(results) == [(Outcome.MET, 30)]
    assert passed(results)


@pytest.mark.parametrize(
    ("row", "usual", "worst", "reached"), [("map", 9000, 2000, 20), ("round-trip", 1, 20, 5)]
)
def test_the_worst_variant_is_judged(row: str, usual: float, worst: float, reached: float) -> None:
    results = with_variant(made_up(row, tidemill=[usual], dask=[100]), "pure, __main__", worst)
    assert outcomes(results) == [(Outcome.MISSED, reached)]
    assert not passed(results)


def test_one_failed_variant_misses_the_bar() -> None:
    results = with_variant(made_up("map", tidemill=[9000], dask=[100]), "pure, imported", None)
    assert outcomes(results) == [(Outcome.MISSED, None)]


def test_a_failed_peer_is_not_a_win() -> None:
    results = made_up("map", tidemill=[9000, 9000], dask=[100, None])
    assert outcomes(results) == [(Outcome.NOT_JUDGED, None)]
    assert not passed(results)


@pytest.mark.parametrize(("copies", "outcome"), [(1.01, Outcome.MET), (2.0, Outcome.MISSED)])
def test_a_ceiling_needs_no_peer(copies: float, outcome: Outcome) -> None:
    assert outcomes(made_up("array-copies", tidemill=[copies])) == [(outcome, copies)]


def test_losses_include_peers_without_a_bar_but_not_ties() -> None:
    results = made_up("round-trip", tidemill=[1], dask=[20], executor=[1], pool=[0.25])
    assert [(loss.peer, loss.peer_lead) for loss in find_losses(results)] == [("pool", 4)]
    assert passed(results)
