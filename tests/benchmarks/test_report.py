import math

import pytest

from benchmarks.race.report import number, render_report, systems_table

from .made_up import made_up


@pytest.mark.parametrize(
    ("value", "text"),
    [(123456, "123,000"), (11.14, "11.1"), (0.25, "0.250"), (9.999, "10.0"), (math.inf, "inf")],
)
def test_numbers_have_three_significant_digits(value: float, text: str) -> None:
    assert number(value) == text


def test_table_shows_median_and_range_and_tells_failed_from_absent() -> None:
    results = made_up("chain", tidemill=[30, 10, 20], dask=[500], ray=[None], pool=[])
    assert systems_table(results).splitlines() == [
        "| Work               | Tidemill            | dask | Ray    | multiprocessing.Pool |",
        "| ------------------ | ------------------- | ---- | ------ | -------------------- |",
        "| Chain of 1,000, ms | 20.0 (10.0 to 30.0) | 500  | failed | n/a                  |",
    ]


def test_report_names_bars_and_losses() -> None:
    report = " ".join(
        render_report(made_up("round-trip", tidemill=[1], dask=[20], ray=[0.5])).split()
    )
    assert "| 10x better than dask | 20.0x | met |" in report
    assert "| 2x better than Ray | 0.500x | **missed** |" in report
    assert "- One task there and back: Ray is 2.00x better." in report


def test_report_without_tidemill_has_no_bars() -> None:
    assert "Bars" not in render_report(made_up("map", dask=[500]))
