"""A recorded result is reused only if all that it was made from is known to be the same."""

import os
import sqlite3

import pytest
from xxhash import xxh3_64_digest

from tests.support import run_python, write_script
from tidemill import Client, get_client, wait

DRIVER = """
    import importlib, own, plain
    from tidemill import Client

    def named(): return plain.compute()
    def inside():
        import versioned
        return versioned.compute()
    def by_name(): return importlib.import_module("versioned").compute()
    def needed():
        import front
        return front.compute()
    def by_hand():
        import loose
        return loose.compute()
    def unrelated():
        import steady
        return steady.compute()
    def echo(value):
        return value

    with Client(n_workers=1, run_directory="run", dashboard_address=None) as client:
        futures = [client.submit(f) for f in (named, inside, by_name, needed, by_hand, own.compute)]
        futures.append(client.submit(lambda it: it.compute(), plain.Thing()))
        futures.append(client.submit(echo, client.submit(echo, futures[1])))
        print(client.gather(futures), client.submit(unrelated).result())
"""


def install(site, name, version, answer, head="", requires=""):
    (site / name).mkdir(parents=True, exist_ok=True)
    (site / name / "__init__.py").write_text(f"{head}\nfrom .core import *\n")
    code = f"def compute(): return {answer}\nclass Thing:\n def compute(self): return compute()\n"
    (site / name / "core.py").write_text(code)
    if version is None:
        return
    for old in site.glob(f"{name}-*.dist-info"):
        old.rename(site / f"{name}-{version}.dist-info")
    (info := site / f"{name}-{version}.dist-info").mkdir(exist_ok=True)
    (info / "METADATA").write_text(f"Name: {name}\nVersion: {version}\n{requires}")
    (info / "RECORD").write_text(f"{name}/core.py,sha256={answer},1\n")


@pytest.fixture
def site(tmp_path):
    site = tmp_path / "site-packages"
    install(site, "steady", "1", "print('steady ran') or 0")
    needs = "Requires-Dist: Back (>=1)\nRequires-Dist: steady; extra == 'more'\n"
    install(site, "front", "1", "__import__('back').compute()", "__version__ = '1'", needs)
    (tmp_path / "own.py").write_text("import versioned\ndef compute(): return versioned.compute()")
    return site


def upgrade(site, number):
    install(site, "plain", "0.1", number)  # Installed again, with no new version number.
    install(site, "versioned", number, number, f"__version__ = '{number}'")
    install(site, "back", number, number)
    install(site, "loose", None, number)


def run(site):
    path = os.pathsep.join([str(site), os.environ.get("PYTHONPATH", "")])
    env = {**os.environ, "PYTHONPATH": path, "PYTHONDONTWRITEBYTECODE": "1"}
    done = run_python(write_script(site.parent, DRIVER), cwd=site.parent, env=env)
    assert done.returncode == 0, done.stderr
    return done


def test_an_upgrade_reruns_what_can_reach_the_package_and_nothing_else(site):
    upgrade(site, 1)
    assert run(site).stdout == f"steady ran\n{[1] * 8} 0\n"
    assert "Reused 10 results" in run(site).stderr
    upgrade(site, 2)
    assert run(site).stdout == f"{[2] * 8} 0\n"


def test_records_without_packages_hold_until_one_is_installed_anew(site):
    """As the first release wrote them."""
    upgrade(site, 1)
    run(site)
    with sqlite3.connect(site.parent / "run" / "results.sqlite") as database:
        rows = database.execute("SELECT rowid, task, value FROM results").fetchall()
        for row, task, value in rows:
            key = task.partition(b"\1")[0]
            update = "UPDATE results SET task = ?, checksum = ? WHERE rowid = ?"
            database.execute(update, (key, xxh3_64_digest(key + value), row))
    database.close()
    assert "Reused 10 results" in run(site).stderr
    upgrade(site, 2)
    assert run(site).stdout == f"{[2] * 8} 0\n"


def test_what_is_made_from_another_clients_named_task_follows_that_task(tmp_path):
    options = {"n_workers": 1, "processes": False, "dashboard_address": None}
    with Client(**options, run_directory=tmp_path) as client, Client(client.cluster) as other:
        wait(theirs := other.submit(abs, 1, key="data"))
        assert client.submit(str, client.submit(abs, 2, key="data")).result() == "1"
        del theirs
    with Client(**options, run_directory=tmp_path) as client:
        assert client.submit(str, client.submit(abs, 2, key="data")).result() == "2"


def fan_out():
    return [get_client().submit(abs, -3)]


def test_a_result_that_holds_futures_is_made_again(tmp_path):
    for _ in range(2):
        with Client(n_workers=1, dashboard_address=None, run_directory=tmp_path) as client:
            assert client.gather(client.submit(fan_out).result()) == [3]
