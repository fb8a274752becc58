from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tidemill.model.price_files import PriceFileError, read_prices
from tidemill.model.prices import PriceTable

CLEAN = "start_utc,DE_LU,PL\n2024-07-01T23:00:00Z,78.19,-5\n2024-07-02T00:00:00Z,-0.5,89.15\n"


def test_a_table_wraps_around_in_both_directions():
    table = PriceTable([1, -2, 4])
    assert [table.at(time) for time in (0, 3599, 3600, 10800, -1)] == [1, 1, -2, 1, 4]
    assert table.integral(1800, 12600) == pytest.approx(3)
    assert table.mean(1800, 5400) == pytest.approx(-0.5)
    assert table.starting_at(4).scaled(2) == PriceTable([-4, 8, 2])
    assert PriceTable(2.5).integral(1.8e9, 1.8e9 + 0.5) == pytest.approx(2.5 / 7200, rel=1e-12)


@given(st.lists(st.integers(-99, 99), min_size=1), st.integers(-999, 999), st.integers(0, 999))
def test_the_integral_is_the_sum_over_minutes(prices, first, minutes):
    expected = sum(prices[minute // 60 % len(prices)] for minute in range(first, first + minutes))
    found = PriceTable(prices).integral(60 * first, 60 * (first + minutes))
    assert found == pytest.approx(expected / 60, abs=1e-9)


@pytest.mark.parametrize("bad", [[], "12", [1, None], float("nan"), True, {0: 1}, 10**400])
def test_what_is_no_price_is_refused(bad):
    with pytest.raises(ValueError, match=r"Give .* for each hour"):
        PriceTable(bad)


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.encode(),
        CLEAN.replace("\n", "\r\n").encode("utf-16"),
        CLEAN.replace(",", ";").replace(".", ",").encode("utf-8-sig"),
        ("Prices, July\n\n" + CLEAN.replace("DE_LU", " de-lu ") + ",,\n").encode(),
        CLEAN.replace("PL\n", "PL\n,EUR/MWh,EUR/MWh\n").encode(),
        b"Time (UTC)\tDE_LU\n01/07/2024 23:00\t78.19\n02/07/2024 0:00\t-0.5\n",
        b'utc,DE_LU\n7/1/2024 11:00 PM,"78,19"\n7/2/2024 12:00 AM,"-0,5"\n',
        b"Start (UTC);DE_LU\nJul 1, 2024 11:00 PM;78.19\nJul 2, 2024 12:00 AM;-0.5\n",
        b"DE_LU,when\n78.19,1719874800\n-0.5,1719878400\n",
        b"ms,DE_LU\n1719874800000,78.19\n1719878400000,-0.5\n",
        b"utc,DE_LU\n45474.95833,78.19\n45475,-0.5\n",
        b"utc,DE_LU\n2024070123,78.19\n2024070200,-0.5\n",
        b"date_utc,hour,DE_LU\n2024-07-01,23,78.19\n2024-07-02,0,-0.5\n",
        b"date_utc,hour,DE_LU\n01/07/2024,24,78.19\n02/07/2024,1,-0.5\n",
        b"date,time (UTC),DE_LU\n1 July 2024,11:00 PM,78.19\n2 July 2024,12:00 AM,-0.5\n",
        b"MTU (UTC+02:00),DE_LU\n2024-07-02 01:00 - 02:00,78.19\n2024-07-02 02:00 - 03:00,-0.5\n",
        CLEAN.replace("PL\n", "PL\n-,-,-\n").encode(),
        CLEAN.replace("-5\n", "-5\n,,\n").encode(),
        (CLEAN + "\nAverage,38.8,42\nSource: ENTSO-E\n").encode(),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(tmp_path, data):
    (tmp_path / "p.csv").write_bytes(data)
    file = read_prices(tmp_path / "p.csv")
    assert file.table("DE_LU").hourly == (78.19, -0.5)
    assert file.start == datetime(2024, 7, 1, 23, tzinfo=UTC)


@pytest.mark.parametrize(
    "text",
    [
        "1.5\n-2\n",
        "price\n1,5\n-2,0\n",
        "price\r\r\n1.5\r\r\n-2\r\r\n",
        "hour,eur\n0,1.5\n1,-2\n",
        "hour,eur\n0,1.5\n1,-2\nTotal,-0.5\n",
        "hour;eur\n1;1,500\n2;-2,000\n",
    ],
)
def test_one_zone_needs_no_name_and_no_times(tmp_path, text):
    (tmp_path / "p.csv").write_text(text)
    file = read_prices(tmp_path / "p.csv")
    assert (file.table().hourly, file.start) == ((1.5, -2), None)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "there are no prices"),
        (CLEAN.replace("-0.5", ""), "line 3: the price of 'DE_LU' is missing"),
        (CLEAN.replace("-0.5", "n/a"), "line 3: .* is 'n/a'"),
        (CLEAN.replace("78.19,-5", "n/a,n/a"), "line 2: this hour has no prices"),
        (CLEAN.replace("-0.5", '"1,234"'), "line 3: .* others have a decimal point"),
        (CLEAN.replace(".", ","), "line 2: 4 values under 3 names"),
        (CLEAN.replace("T00:00", "T00:15"), "line 3: .* is not one hour after"),
        (CLEAN.replace("DE_LU", "FR"), "no column 'DE_LU'. Name one of FR, PL"),
        (CLEAN.replace("PL", "de_lu"), "two columns"),
        (CLEAN.partition("\n")[2], "line 1: there is no header"),
        ("time,DE_LU\n01/07/2024 10:00,1\n", "line 2: .* may mean two days"),
        ("hour,DE_LU\n0,1\n2,1\n", "line 3: hour 2 follows 0"),
        ("hour,DE_LU\n0,1\n1,1\n,2\n", "line 4: '' under 'hour' is no whole hour"),
        ("n,DE_LU\n0,1\nTotal,1\n1,2\n", "line 3: this row sums up others"),
        ("t;DE_LU\nJul 1, 2024 1:00 AM;1\nJul 1, 2024 1:15 AM;2\n", "line 3: .* not one hour"),
        ("t;DE_LU\n1 juil. 2024 01:00;1\n1 juil. 2024 01:15;2\n", "line 2: .* is no time"),
        ("t,DE_LU\n1:00 AM,1\n1:15 AM,2\n", "line 3: .* is no whole hour"),
        ("t,DE_LU\n1719795600,1\n1719792000,2\n", "line 3: .* not one hour after"),
        ("t,DE_LU\n1719792000,1\n1719792900,2\n", "line 3: .* not one hour after"),
        ("date,hour,DE_LU\n2024-07-01,0,1\n2024-07-02,1,2\n", "line 3: .* not one hour after"),
        ("date,hour,DE_LU\n2024-07-01,1,1\n2024-07-01,2,2\n", "line 2: hour 1 may begin at"),
        ("DE_LU,PL\n1,1\n,\n3,1\n", "line 3: this row is empty"),
        ("DE_LU,PL\n,\n3,1\n", "line 2: this row is empty"),
        ("DE_LU\n1\n\n3\n4\n", "line 3: this row is empty"),
        ("DE_LU,PL\n1,1\n#N/A,1\n3,1\n", "line 3: .* is '#N/A'"),
        ("DE_LU\nn/a\n3\n", "line 2: .* is 'n/a'"),
        ('DE_LU,PL\n98,1\n"1,234",1\n', "line 3: .* may mean 1.234 or 1234"),
        ("DE_LU\n98\n1,234\n97\n", "line 3: .* may mean 1.234 or 1234"),
        ("DE_LU;PL\n98;1\n1.234;1\n", "line 3: .* may mean 1.234 or 1234"),
        ("DE_LU,unit\n98,EUR/MWh\n0.1,EUR/kWh\n", "line 3: .* more than one unit"),
    ],
)
def test_a_bad_file_is_named_with_its_line(tmp_path, text, message):
    (tmp_path / "p.csv").write_text(text)
    with pytest.raises(PriceFileError, match=rf"p\.csv.*{message}"):
        read_prices(tmp_path / "p.csv").per_kwh("DE_LU")


@pytest.mark.parametrize(
    "text",
    [
        "A,B\n100,1\n",
        "A,B\nEUR/kWh,EUR/MWh\n0.1,1\n",
        "A [ct/kWh],B\n10,1\n",
        "Prices in EUR per kWh\nA,B\n0.1,1\n",
        "A,B,unit\n0.1,1,EUR/kWh\n",
    ],
)
def test_a_unit_that_the_file_names_is_followed(tmp_path, text):
    (tmp_path / "p.csv").write_text(text)
    assert read_prices(tmp_path / "p.csv").per_kwh("A").hourly == pytest.approx([0.1])


@pytest.mark.parametrize(
    "text", ["time,A\n23:00,1\n00:00,2\n", "year,month,day,hour,A\n2024,7,1,23,1\n2024,7,2,0,2\n"]
)
def test_a_file_need_not_begin_at_midnight(tmp_path, text):
    (tmp_path / "p.csv").write_text(text)
    file = read_prices(tmp_path / "p.csv")
    assert (file.start.hour, file.table().hourly) == (23, (1, 2))
