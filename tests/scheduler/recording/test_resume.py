import contextlib
import random
import sqlite3
import subprocess
import sys
import time
from collections import Counter
from pathlib import Path

import pytest

from tests.support import run_python, wait_until, write_script
from tests.tasks import large, noted, notes
from tidemill import Client, File, LocalCluster, wait

SCRIPT = """
    import sys, time
    from tidemill import Client, LocalCluster

    class Box:
        def __init__(self, data):
            self.data = data

    def work(n, before):
        time.sleep({seconds})
        with open("log", "a") as log:
            log.write(f"{{n}}:{{time.time()}}\\n")
        total = n + {extra} + (before.data[0] if before else 0)
        return Box(bytes([total % 256]) * (100_000 if n % 3 == 0 else 1))

    with LocalCluster(n_workers=2, dashboard_address=None, run_directory="run") as cluster:
        with Client(cluster) as client:
            futures = [None] * 10
            for n in range({count}):
                futures.append(client.submit(work, n, futures[-10]))
            print(sum(box.data[0] for box in client.gather(futures[10:])))
"""


def answer(count, extra=0):
    values = [0] * 10
    for n in range(count):
        values.append((n + extra + values[-10]) % 256)
    return f"{sum(values)}\n"


def run(folder, **values):
    (folder / "log").write_text("")
    source = SCRIPT.format(**{"seconds": 0, "extra": 0, "count": 30, **values})
    return run_python(write_script(folder, source), cwd=folder)


def test_a_rerun_reuses_everything_and_an_edit_nothing(tmp_path):
    assert (run(tmp_path).stdout, len(notes(tmp_path / "log"))) == (answer(30), 30)
    again = run(tmp_path, count=33)
    assert (again.stdout, len(notes(tmp_path / "log"))) == (answer(33), 3)
    assert f"Reused 30 results of an earlier run from {tmp_path}/run. Delete" in again.stderr
    edited = run(tmp_path, extra=1)
    assert (edited.stdout, edited.stderr, len(notes(tmp_path / "log"))) == (answer(30, 1), "", 30)
    assert not list(tmp_path.glob("run/*-wal"))


@pytest.mark.long
def test_a_driver_that_is_killed_at_twenty_random_moments(tmp_path):
    """Each run takes up what the one before left, and the last gives the answer."""
    log, chance, count = tmp_path / "log", random.Random(0), 1500
    script = write_script(tmp_path, SCRIPT.format(seconds=0.02, extra=0, count=count))
    killed_at = []
    for _ in range(20):
        with subprocess.Popen(
            [sys.executable, script], cwd=tmp_path, stderr=subprocess.DEVNULL
        ) as driver:
            time.sleep(chance.uniform(0.1, 2))  # The random moment.
            driver.kill()
            killed_at.append(time.time())
    assert run_python(script, cwd=tmp_path).stdout == answer(count)
    ends = [(int(n), float(when)) for n, when in (line.split(":") for line in notes(log))]
    remaining = Counter(n for n, _ in ends)
    assert len(remaining) == count and len(ends) < 2 * count
    for n, when in ends:
        remaining[n] -= 1
        if remaining[n] and n % 3:  # It ran again later, and had no large result to be copied.
            assert any(abs(when - moment) < 1 for moment in killed_at), n


@pytest.fixture
def rerun(tmp_path):
    """Runs a function of a client on the run directory, and gives its result and what ran."""

    def rerun(work):
        (tmp_path / "log").write_text("")
        with Client(n_workers=1, dashboard_address=None, run_directory=tmp_path / "run") as client:
            return client.gather(work(client, tmp_path / "log")), notes(tmp_path / "log")

    return rerun


def test_only_pure_work_is_reused_and_a_chosen_key_only_for_the_same_work(rerun):
    def work(label):
        return lambda client, log: [
            named := client.submit(noted, log, label, key="name"),
            client.submit(noted, log, "after", named),
            client.submit(noted, log, "impure", pure=False),
            *client.map(noted, [log], [f"{label}-mapped"], key=[("x", 1)]),
        ]

    rerun(work("a"))
    assert rerun(work("a")) == (["a", "after", "impure", "a-mapped"], ["impure"])
    assert sorted(rerun(work("b"))[1]) == ["after", "b", "b-mapped", "impure"]


def test_work_on_an_edited_file_runs_afresh(rerun, tmp_path):
    def work(client, log):
        return client.submit(lambda file: noted(log, Path(file).read_text()), File(tmp_path / "a"))

    (tmp_path / "a").write_text("one")
    assert [rerun(work), rerun(work)] == [("one", ["one"]), ("one", [])]
    (tmp_path / "a").write_text("other")
    assert rerun(work) == ("other", ["other"])


def test_a_large_result_is_recorded_even_if_it_is_dropped_at_once(rerun):
    def work(client, log):
        return client.submit(len, client.submit(large, log, 1))

    rerun(work)
    assert rerun(lambda client, log: client.submit(large, log, 1)) == (b"\1" * 200_000, [])


@pytest.mark.parametrize("harm", ["row", "file", "missing file", "cut", "garbage"])
def test_damage_loses_only_what_it_touches(rerun, tmp_path, caplog, harm):
    def work(client, log):
        return [
            client.submit(large, log, 1),
            *client.map(noted, [log] * 300, [f"{n:0100}" for n in range(300)]),
        ]

    expected, database = rerun(work)[0], tmp_path / "run" / "results.sqlite"
    (file,) = (tmp_path / "run" / "values").iterdir()
    if harm == "row":
        database.write_bytes(database.read_bytes().replace(b"0" * 98 + b"77", b"0" * 98 + b"78"))
    elif harm == "file":
        file.write_bytes(file.read_bytes()[:-1])
    elif harm == "missing file":
        file.unlink()
    else:
        database.write_bytes(database.read_bytes()[:-5000] if harm == "cut" else b"garbage" * 999)
    results, ran = rerun(work)
    assert results == expected
    assert len(ran) in {"cut": range(1, 100), "garbage": [301]}.get(harm, [1])
    assert "damaged" in caplog.text
    assert rerun(work) == (expected, [])


def test_a_directory_that_cannot_be_trusted_or_is_taken_is_refused(tmp_path):
    folder = tmp_path / "run"
    options = {"n_workers": 0, "dashboard_address": None, "run_directory": folder}
    with LocalCluster(**options):
        with pytest.raises(RuntimeError, match="is in use"):
            LocalCluster(**options)
        assert "is in use" in run(tmp_path).stderr
    folder.chmod(0o777)
    with pytest.raises(PermissionError, match="anyone can write"):
        LocalCluster(**options)
    folder.chmod(0o700)
    with contextlib.closing(sqlite3.connect(folder / "results.sqlite")) as database:
        database.execute("PRAGMA user_version = 3")
    with pytest.raises(RuntimeError, match=r"has format 3.*Upgrade"):
        LocalCluster(**options)


def test_a_directory_that_cannot_be_written_stops_only_the_recording(tmp_path, caplog):
    with Client(n_workers=1, dashboard_address=None, run_directory=tmp_path / "run") as client:
        (tmp_path / "run" / "values").rmdir()
        wait(future := client.submit(large, tmp_path / "log", 1))
        wait_until(lambda: f"Cannot write in {tmp_path}/run" in caplog.text)
        assert len(future.result()) == 200_000


def test_a_script_that_never_closes_its_client_records_everything(tmp_path):
    source = """
        from tidemill import Client

        def work(n):
            print(n, file=open("log", "a"), flush=True)
            return bytes(4_000_000 * (n % 2))

        client = Client(n_workers=1, dashboard_address=None, run_directory="run")
        client.gather(client.map(work, range(8)))
    """
    script = write_script(tmp_path, source)
    assert run_python(script, cwd=tmp_path).stderr == ""
    assert "Reused 8 results" in run_python(script, cwd=tmp_path).stderr
    assert len(notes(tmp_path / "log")) == 8


def test_damage_in_the_middle_of_a_large_value_is_noticed(tmp_path):
    def compute():
        with Client(n_workers=1, dashboard_address=None, run_directory=tmp_path / "run") as client:
            return client.submit(bytes, 1_000_000).result()

    compute()
    (value,) = tmp_path.glob("run/values/*")
    with value.open("r+b") as file:
        file.seek(500_000)
        file.write(b"damage")
    assert compute() == bytes(1_000_000)


@pytest.mark.parametrize(
    "damage",
    [
        lambda data: data.replace(b", checksum", b"  checksum"),
        lambda data: data[:44] + b"\xff" * 4 + data[48:],
    ],
    ids=["schema", "header"],
)
def test_a_database_that_cannot_be_understood_is_set_aside(tmp_path, damage):
    run(tmp_path, count=3)
    database = tmp_path / "run" / "results.sqlite"
    database.write_bytes(damage(database.read_bytes()))
    assert run(tmp_path, count=3).stdout == answer(3)
    assert database.with_suffix(".damaged").exists()


def test_reused_values_are_of_the_scripts_own_classes(tmp_path):
    source = """
        import dataclasses, enum, os, sys
        from tidemill import Client

        class Verdict(enum.Enum):
            GOOD = 1

        def main():
            @dataclasses.dataclass
            class Point:
                data: bytes

            def judge(size):
                return Verdict.GOOD, Point(bytes(size))

            def check(pair, run):
                return pair[0] is Verdict.GOOD and isinstance(pair[1], Point)

            with Client(n_workers=1, dashboard_address=None, run_directory="run") as client:
                pairs = client.map(judge, [1, 100_000])
                checks = client.map(check, pairs, run=os.getpid())
                print(*client.gather(checks), *(check(each.result(), 0) for each in pairs))

        main()
    """
    first, again = (run_python(write_script(tmp_path, source), cwd=tmp_path) for _ in range(2))
    assert first.stdout == again.stdout == "True True True True\n"
    assert "Reused 2 results" in again.stderr


def test_a_task_runs_again_once_its_output_is_not_as_it_left_it(tmp_path):
    log, out = tmp_path / "log", tmp_path / "out"

    def write(*texts):
        options = {"run_directory": tmp_path / "run", "dashboard_address": None}
        with Client(n_workers=1, processes=False, **options) as client:
            for text in texts:
                file = File(out, output=True)
                client.submit(lambda f, t: Path(f).write_text(noted(log, t)), file, text).result()
        assert out.read_text() == texts[-1]

    for texts in (["a"], ["a"], ["b"], ["a"], ["c", "d"], ["c"]):
        write(*texts)
    out.unlink()
    write("c")
    assert "".join(notes(log)) == "abacdcc"
