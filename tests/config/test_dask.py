import json
import os
import subprocess
import sys
from importlib.util import find_spec

import pytest

from tidemill import config
from tidemill.config.errors import ConfigError, ConfigWarning
from tidemill.config.settings import load

USER_FILE = "home/.config/dask/jobqueue.yaml"
needs_dask = pytest.mark.skipif(find_spec("dask") is None, reason="dask is not installed")


def test_search_path(write, monkeypatch, tmp_path):
    monkeypatch.setenv("DASK_CONFIG", str(tmp_path / "chosen"))
    names = ["etc/dask/a.yaml", "prefix/etc/dask/a.YML", USER_FILE, "chosen/a.json"]
    for value, name in enumerate(names, start=1):
        write(json.dumps({"distributed": {"adaptive": {"minimum": value}}}), name)
        assert load()["adaptive.minimum"] == value


def test_only_cluster_settings_are_taken_and_the_rest_is_quiet(write, monkeypatch):
    write(
        "temporary_directory: /scratch\n"
        "scheduler: threads\n"
        "array: {chunk-size: 1MB}\n"
        "other-library: {a: 1}\n"
        "worker-memory-target: 0.9\n"
        "distributed: {future-key: 1, worker: {daemon: false}}\n"
        "jobqueue: {slurm: {walltime: 12:00:00}, pbs: {resource-spec: x}}\n",
        USER_FILE,
    )
    monkeypatch.setenv("DASK_DISTRIBUTED__WORKER__RESOURCES__GPU", "2")
    settings = load()
    assert settings["temporary-directory"] == "/scratch"
    assert settings["worker.memory.target"] == 0.9
    assert settings["worker.resources"] == {"gpu": 2}
    assert config.get("jobqueue.slurm.walltime") == "12:00:00"
    assert config.get("array", None) is None


def test_sections_outside_distributed_warn_and_have_no_effect(write):
    write("scheduler:\n  allowed-failures: 9\n  bandwidth: 1\nadmin.tick.limit: 1h", USER_FILE)
    with pytest.warns(ConfigWarning, match="under 'distributed'") as caught:
        assert load()["scheduler.allowed-failures"] == 3
    assert len(caught) == 2


def test_repeated_key_warns_and_the_last_wins(write):
    write("jobqueue.slurm:\n  queue: a\n  queue: b", USER_FILE)
    with pytest.warns(ConfigWarning, match="line 3: jobqueue.slurm.queue is set twice"):
        assert config.get("jobqueue.slurm.queue") == "b"


def test_bad_value_names_the_variable_and_the_next_source_applies(write, monkeypatch):
    write("distributed.adaptive.minimum: 2", USER_FILE)
    monkeypatch.setenv("DASK_DISTRIBUTED__ADAPTIVE__MINIMUM", "few")
    with pytest.warns(ConfigWarning, match=r"^\$DASK_DISTRIBUTED__ADAPTIVE__MINIMUM: adaptive.min"):
        assert load()["adaptive.minimum"] == 2


@pytest.mark.parametrize(
    "line",
    [
        "distributed.worker.memory.terminate: 1.5",
        "distributed.scheduler.allowed-failures: .inf",
        "distributed.adaptive.interval: 0s",
        "distributed.comm.timeouts.connect: null",
        "distributed.dashboard.link: '{env[USER]}/{port}'",
        "distributed.nanny.environ: {PATH: [a, b]}",
        "distributed.worker.resources: {GPU: {kind: a100}}",
        "distributed.worker.memory: false",
        "jobqueue.pbs: unused",
    ],
)
def test_a_sites_value_that_cannot_be_used_only_warns(write, line):
    write(f"{line}\ndistributed.adaptive.minimum: 2", "etc/dask/site.yaml")
    with pytest.warns(ConfigWarning, match="site.yaml, line 1: .* it has no effect") as caught:
        assert load()["adaptive.minimum"] == 2
    assert len(caught) == 1
    write("", "etc/dask/site.yaml")
    write(line)
    with pytest.raises(ConfigError, match=r"tidemill\.yaml, line 1"):
        load()


def test_a_bad_value_that_the_user_overrides_is_not_mentioned(write):
    write("distributed.worker.memory.terminate: 1.5", "etc/dask/site.yaml")
    write("worker.memory.terminate: 0.9")
    assert load()["worker.memory.terminate"] == 0.9


def test_an_unsafe_file_that_the_user_cannot_mend_is_left_out(write, monkeypatch):
    write("distributed.adaptive.minimum: 2", "etc/dask/site.yaml").chmod(0o666)
    monkeypatch.setattr(os, "geteuid", lambda: os.getuid() + 1)
    with pytest.warns(ConfigWarning, match="anyone can write this file"):
        assert load()["adaptive.minimum"] == 0


def beside_dask(statements):
    """Return what is not a default, in a fresh process where libraries gave dask their defaults."""
    script = f"""
import dask, json, yaml
from tidemill.config.settings import load
dask.config.update_defaults(yaml.safe_load('''
distributed:
  adaptive: {{interval: 1s, target-duration: 5s, wait-count: 3}}
  scheduler: {{default-task-durations: {{split: 1us}}}}
  worker: {{resources: {{}}}}
jobqueue: {{slurm: {{name: dask-worker, walltime: '00:30:00', extra: []}}}}
'''))
{statements}
entries = [entry for entry in load().entries() if entry.origin != "default"]
print(json.dumps({{".".join(entry.place.path): [entry.value, entry.origin] for entry in entries}}))
"""
    return json.loads(subprocess.check_output([sys.executable, "-W", "error", "-c", script]))


@needs_dask
def test_defaults_of_dask_and_undone_changes_are_ignored():
    assert beside_dask("with dask.config.set({'distributed.adaptive.minimum': 4}): pass") == {}


@needs_dask
def test_changes_are_told_apart_from_files(write):
    path = write("jobqueue.slurm.x: 1\ndistributed:\n  adaptive:\n    minimum: 1", "etc/dask/a.yml")
    other = write("jobqueue:\n  slurm:\n    walltime: 12:00:00", USER_FILE)
    changes = {
        "distributed.adaptive.minimum": 4,
        "distributed.adaptive.target-duration": "5s",
        "distributed.nanny.pre-spawn-environ": {},
    }
    assert beside_dask(f"dask.config.set({changes}, scheduler='threads')") == {
        "adaptive.minimum": [4, "dask.config.set"],
        "adaptive.target-duration": ["5s", "dask.config.set"],
        "nanny.pre-spawn-environ": [{}, "dask.config.set"],
        "jobqueue.slurm.x": [1, f"{path}, line 1"],
        "jobqueue.slurm.walltime": ["12:00:00", f"{other}, line 3"],
    }
