import math
import subprocess
import sys
from pathlib import Path

import pytest

from tidemill import config
from tidemill.config.errors import ConfigError, ConfigWarning
from tidemill.config.files import default_layer
from tidemill.config.schema import FORMS
from tidemill.config.settings import load


def test_every_key_has_a_default_and_is_documented():
    assert {entry.place.key for entry in default_layer().entries} == set(FORMS)
    manual = (Path(__file__).parents[2] / "docs/reference/settings.md").read_text()
    assert [key for key in FORMS if f"`{key}`" not in manual] == []


def test_each_layer_beats_the_one_before(write, monkeypatch):
    def minimum():
        return load()["adaptive.minimum"]

    assert minimum() == 0
    write("distributed.adaptive.minimum: 1", "home/.config/dask/distributed.yaml")
    assert minimum() == 1
    monkeypatch.setenv("DASK_DISTRIBUTED__ADAPTIVE__MINIMUM", "2")
    assert minimum() == 2
    monkeypatch.setenv("TIDEMILL_CONFIG", str(write("", "chosen/a.yaml").parent))
    names = ["etc/tidemill/z.yaml", "home/.config/tidemill/a.yaml", "home/.config/tidemill/b.yml"]
    for value, name in enumerate([*names, "tidemill.yaml", "chosen/a.yaml"], start=3):
        write(f"adaptive.minimum: {value}", name)
        assert minimum() == value
    monkeypatch.setenv("TIDEMILL_ADAPTIVE__MINIMUM", "8")
    assert minimum() == 8
    with config.set(adaptive__minimum=9):
        assert minimum() == 9
        assert load().resolve("adaptive.minimum", 0, "minimum") == 0


def test_get_gives_what_was_written_and_a_snapshot_keeps_it_parsed():
    with config.set({"distributed": {"adaptive.Target_Duration": "100 ms"}}):
        settings = load()
        assert config.get("adaptive.target-duration") == "100 ms"
        assert config.get("distributed.adaptive")["target-duration"] == "100 ms"
        assert config.get("adaptive")["minimum"] == 0
    assert config.get("adaptive.target_duration") is None
    assert settings["adaptive.target-duration"] == 0.1


def test_get_of_a_missing_key():
    assert config.get("adaptive.minimum.deeper", None) is None
    with pytest.raises(KeyError, match=r"no\.such"):
        config.get("no.such")


def test_set_applies_at_once_and_unwinds_after_an_error():
    config.set({"worker.resources": {"GPU": 1}})
    with pytest.raises(ZeroDivisionError), config.set({"worker.resources": {"TPU": 2}}):
        assert load()["worker.resources"] == {"TPU": 2}
        with config.set(worker__resources__Licence=3):
            assert load()["worker.resources"] == {"TPU": 2, "Licence": 3}
        raise ZeroDivisionError
    assert load()["worker.resources"] == {"GPU": 1}


def test_names_in_mappings_are_kept():
    durations = {"my_Func": "1m", "my-func": 2, "package.func": 3}
    config.set({"scheduler.default_task_durations": durations})
    assert load()["scheduler.default-task-durations"] == durations | {"my_Func": 60}
    for name, written in durations.items():
        assert config.get(f"scheduler.default-task-durations.{name}") == written


def test_files_merge_mappings_and_set_replaces_them(write):
    write("nanny.pre-spawn-environ: {OMP_NUM_THREADS: 4, MKL_NUM_THREADS: null}")
    expected = {"OMP_NUM_THREADS": "4", "OPENBLAS_NUM_THREADS": "1"}
    assert load()["nanny.pre-spawn-environ"] == expected
    with config.set({"nanny.pre-spawn-environ": {}}):
        assert load()["nanny.pre-spawn-environ"] == {}


@pytest.mark.parametrize(
    ("key", "written", "parsed"),
    [
        ("adaptive.maximum", "inf", math.inf),
        ("adaptive.maximum", None, math.inf),
        ("adaptive.maximum", 4.0, 4),
        ("adaptive.wait-count", 0, 0),
        ("scheduler.worker-saturation", "inf", math.inf),
        ("scheduler.worker-ttl", None, None),
        ("worker.memory.target", False, None),
        ("worker.memory.target", "90%", 0.9),
        ("worker.resources", {"memory": "2 kB"}, {"memory": 2000.0}),
        ("worker.start-method", "Spawn", "spawn"),
        ("temporary-directory", Path("/scratch"), "/scratch"),
        ("temporary-directory", "", None),
    ],
)
def test_accepted_forms(key, written, parsed):
    config.set({key: written})
    assert repr(load()[key]) == repr(parsed)


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("adaptive.interval", 0),
        ("adaptive.minimum", 1.5),
        ("adaptive.minimum", True),
        ("adaptive.minimum", math.inf),
        ("adaptive.maximum", math.nan),
        ("scheduler.worker-saturation", 0),
        ("worker.memory.target", 60),
        ("worker.resources", ["GPU"]),
        ("worker.resources", {"GPU": -1}),
        ("worker.start-method", "thread"),
        ("dashboard.link", "{host"),
    ],
)
def test_bad_values_name_their_source(key, value):
    with pytest.raises(ConfigError, match=r"^The argument option.* Give "):
        load().resolve(key, value, "option")
    config.set({key: value})
    with pytest.raises(ConfigError, match=rf"test_settings.py, line \d+: {key}.* Give "):
        load()


def test_set_warns_once_of_an_unknown_key_and_keeps_it():
    with pytest.warns(ConfigWarning, match="'adaptive.maximum'") as caught:
        config.set({"adaptive.maximun": 3})
    assert [warning.filename for warning in caught] == [__file__]
    assert config.get("adaptive.maximun") == 3


def test_variables(monkeypatch):
    for name, text in {
        "ADAPTIVE__WAIT_COUNT": "7",
        "ADAPTIVE__MINIMUM": "",
        "SCHEDULER__WORKER_TTL": "None",
        "WORKER__RESOURCES": "{'GPU': 2}",
        "NANNY__ENVIRON__My_Version": "1.10",
        "TEMPORARY_DIRECTORY": "2024",
        "JOBQUEUE__SLURM__WALLTIME": "12:00:00",
        "NOT_A_KEY": "private",
    }.items():
        monkeypatch.setenv(f"TIDEMILL_{name}", text)
    settings = load()
    assert config.get("adaptive.wait-count") == 7
    assert settings["adaptive.minimum"] == 0
    assert settings["scheduler.worker-ttl"] is None
    assert settings["worker.resources"] == {"GPU": 2}
    assert settings["nanny.environ"] == {"My_Version": "1.10"}
    assert settings["temporary-directory"] == "2024"
    assert config.get("jobqueue.slurm.walltime") == "12:00:00"
    assert config.get("not-a-key", None) is None


@pytest.mark.parametrize("name", ["TIDEMILL_ADAPTIVE_MINIMUM", "TIDEMILL_ADAPTIV__MINIMUM"])
def test_misspelled_variable_warns(monkeypatch, name):
    monkeypatch.setenv(name, "2")
    with pytest.warns(ConfigWarning, match=f"{name}.*'adaptive.minimum'"):
        load()


def test_yaml_is_imported_late_and_dask_never():
    script = (
        "import sys, tidemill.config\n"
        "print('yaml' in sys.modules)\n"
        "tidemill.config.get('adaptive')\n"
        "print('dask' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", script]).split() == [b"False"] * 2
