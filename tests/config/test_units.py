import math
from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tidemill.config.units import format_duration, format_size, parse_duration, parse_size


@pytest.mark.parametrize(
    ("value", "seconds"),
    [
        (0, 0),
        (timedelta(minutes=2), 120),
        ("2.5", 2.5),
        ("300ms", 0.3),
        (" 20 MS ", 0.02),
        ("1e-3s", 0.001),
        (".5s", 0.5),
        ("7\N{MICRO SIGN}s", 7e-6),
        ("5 minutes", 300),
        ("1h30m", 5400),
        ("1 hour 30 min", 5400),
        ("12:00:00", 43200),
        ("1-00:00:01", 86401),
        ("0-5:59", 21540),
    ],
)
def test_durations(value, seconds):
    assert parse_duration(value) == seconds


@pytest.mark.parametrize(
    ("value", "size"),
    [
        (2**60 + 1, 2**60 + 1),
        (1e9, 10**9),
        ("1e9", 10**9),
        ("8g", 8 * 10**9),
        ("8.2 GB", 8_200_000_000),
        ("256 mib", 2**28),
        ("1_000 bytes", 1000),
    ],
)
def test_sizes(value, size):
    assert parse_size(value) == size


def test_every_unit_of_dask_means_the_same():
    utils = pytest.importorskip("dask.utils")
    for unit in utils.timedelta_sizes:
        for text in (unit, f"1.5 {unit}"):
            assert parse_duration(text) == pytest.approx(utils.parse_timedelta(text))
    for unit in utils.byte_sizes:
        assert parse_size(f"1.5{unit}") == utils.parse_bytes(f"1.5{unit}")


@pytest.mark.parametrize("parse", [parse_duration, parse_size])
@pytest.mark.parametrize(
    "value",
    [-1, "-1", math.nan, "nan", math.inf, "1e999", True, None, "", "1,5", "3 x", "5:30", []],
)
def test_refusals_name_the_value_and_the_forms(parse, value):
    with pytest.raises(ValueError, match="such as") as raised:
        parse(value)
    assert repr(value) in str(raised.value)


@pytest.mark.parametrize("text", ["1h30", "1 30s", "1.2.3s", "1:75:00"])
def test_ambiguous_durations_are_refused(text):
    with pytest.raises(ValueError, match="not a duration"):
        parse_duration(text)


def test_formatting():
    sizes = {0: "0 B", 1536: "1.5 KiB", 2**20 - 1: "1 MiB"}
    assert {n: format_size(n) for n in sizes} == sizes
    durations = {0: "0 s", 2e-5: "20 us", 0.25: "250 ms", 1.5: "1.5 s", 59.99: "1m", 7500: "2h 5m"}
    assert {s: format_duration(s) for s in durations} == durations


@given(st.integers(0, 2**62), st.floats(1e-9, 1e8))
def test_formatted_values_can_be_read_back(size, seconds):
    assert parse_size(format_size(size)) == pytest.approx(size, rel=0.01)
    assert parse_duration(format_duration(seconds)) == pytest.approx(seconds, rel=0.05)
