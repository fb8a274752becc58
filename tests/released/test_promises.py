"""What a release offered is still there, and what it stored still opens.

Each folder here is named after a released commit, and holds what that commit wrote.
"""

import json
import operator
import pickle
import shutil
import sys
from pathlib import Path

import pytest

import tidemill
from tests.released import surface
from tests.support import in_a_process, run_python
from tidemill import LocalCluster, SlurmCluster
from tidemill.client.fingerprint.fingerprint import fingerprint_callable
from tidemill.client.provenance.provenance import sources

HERE = Path(__file__).parent
RELEASES = sorted(path.parent.name for path in HERE.glob("*/surface.json"))
each_release = pytest.mark.parametrize("release", RELEASES)


def missing(release, part, present):
    promised = json.loads((HERE / release / "surface.json").read_text())[part]
    assert promised
    gone = [name for name in promised if name not in present]
    return gone + [
        f"{name}: {fact}"
        for name in promised.keys() & present.keys()
        for fact in promised[name]
        if fact not in present[name]
    ]


@each_release
def test_names_arguments_flags_and_settings_remain(release):
    assert missing(release, "names", surface.names(surface.MODULES)) == []
    assert missing(release, "commands", surface.commands()) == []
    assert missing(release, "settings", surface.settings()) == []


@each_release
@in_a_process
def test_the_integrations_names_remain(release):
    assert missing(release, "integrations", surface.names(surface.INTEGRATIONS)) == []


@each_release
def test_routes_and_their_keys_remain(release):
    assert missing(release, "served", surface.served()) == []


@each_release
def test_a_configuration_file_means_the_same(release, monkeypatch):
    monkeypatch.setenv("TIDEMILL_CONFIG", str(HERE / release / "config.yaml"))
    done = run_python("-m", "tidemill", "config", "--json")
    assert done.stderr == ""
    now, then = json.loads(done.stdout), json.loads((HERE / release / "config.json").read_text())
    assert {key: now[key]["value"] for key in then} == then


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="Keys hold bytecode, here of 3.11.")
@each_release
def test_a_run_directory_resumes_with_nothing_computed_again(release, tmp_path):
    shutil.copytree(HERE / release / "run", tmp_path / "run")
    for path in (tmp_path / "run", *(tmp_path / "run").rglob("*")):
        path.chmod(0o700)
    done = run_python("-c", (HERE / release / "program.txt").read_text(), tmp_path / "run")
    assert (done.returncode, done.stdout) == (0, ""), done.stderr
    assert "Reused 25 results" in done.stderr


@each_release
def test_a_study_carries_on_with_nothing_run_again(release, tmp_path):
    shutil.copytree(HERE / release / "study", tmp_path, dirs_exist_ok=True)
    before = (tmp_path / "out" / "runs.csv").read_text()
    command = ["geo", "compare", "--quick", "--workflow", "fan.json", "--workers", 1]
    done = run_python("-m", "tidemill", *command, "--out", "out", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert (tmp_path / "out" / "runs.csv").read_text() == before  # It has each run's seconds.


@each_release
def test_keywords_that_no_signature_shows_remain(release):
    keywords = json.loads((HERE / release / "keywords.json").read_text())
    given = {**dict.fromkeys(keywords["SlurmCluster"]), "cores": 3, "memory": "1GB"}
    assert "--cpus-per-task=3" in SlurmCluster(asynchronous=True, **given).job_script()
    with LocalCluster(n_workers=0, processes=False, dashboard_address=None) as cluster:
        assert cluster.adapt(**{**dict.fromkeys(keywords["adapt"]), "maximum": 3}).maximum == 3


@each_release
def test_tasks_that_use_tidemills_own_names_keep_their_keys(release, monkeypatch):
    """The digests are those of the installed release."""
    monkeypatch.setattr(sources, "uploaded", {})  # Files that other tests uploaded count in keys.
    digests = json.loads((HERE / release / "digests.json").read_text())
    for name, digest in digests.items():
        assert fingerprint_callable(operator.attrgetter(name)(tidemill)).digest.hex() == digest


UNPICKLE = """
import pickle, sys
found = pickle.loads(f"c{sys.argv[1]}\\n{sys.argv[2]}\\n.".encode())
assert found is getattr(sys.modules["tidemill"], sys.argv[2])
"""


@each_release
def test_pickles_that_name_public_objects_still_load(release):
    homes = json.loads((HERE / release / "homes.json").read_text())
    for name, home in homes.items():
        assert pickle.loads(f"c{home}\n{name}\n.".encode()) is getattr(tidemill, name)
    done = run_python("-c", UNPICKLE, homes["get_worker"], "get_worker")  # Before any import.
    assert done.returncode == 0, done.stderr
