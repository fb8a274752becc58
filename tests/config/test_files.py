import os

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tidemill import config
from tidemill.config.entries import own_layer
from tidemill.config.errors import ConfigError, ConfigWarning
from tidemill.config.files import MAX_FILE_SIZE, default_layer
from tidemill.config.settings import Settings, load
from tidemill.config.yaml_entries import parse_yaml

CLEAN = "# caf\xe9\nadaptive:\n  wait-count: 10\n"
ALIAS_BOMB = "a0: &a0 [x]\n" + "".join(
    f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}, *a{n}]\n" for n in range(20)
)


@pytest.mark.parametrize(
    "content",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.encode("utf-16-be"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(" ", "\xa0"),
        CLEAN.upper(),
        CLEAN.replace("10", "'10'"),
        CLEAN.replace("10", "010"),
        CLEAN + "scheduler:\nworker:\n  resources:\njobqueue:\n  slurm:\n",
        CLEAN + "adaptive:\n  minimum: 1\n  wait_count: 10\n",
        f"---\n{CLEAN}---\n",
        "distributed:\n  adaptive.wait_count: 10",
        "adaptive:\n  <<: {wait-count: 1, minimum: 1}\n  wait-count: 10",
    ],
)
def test_files_as_people_save_them(write, content):
    write(content)
    assert load()["adaptive.wait-count"] == 10


def test_yaml_does_not_turn_text_into_numbers(write):
    write(
        "jobqueue.slurm:\n"
        "  walltime: 12:00:00\n"
        "  job_extra: {-C geyser}\n"
        "  scheduler_options: {dashboard_address: ':1'}\n"
        "scheduler.worker-ttl: 2:00:00\n"
        "nanny.environ: {VERSION: 1.10, DEBUG: on, DAY: 2024-01-02}\n"
    )
    assert config.get("jobqueue.slurm") == {
        "walltime": "12:00:00",
        "job-extra": {"-C geyser": None},
        "scheduler-options": {"dashboard_address": ":1"},
    }
    assert load()["scheduler.worker-ttl"] == 7200
    assert load()["nanny.environ"] == {"VERSION": "1.10", "DEBUG": "on", "DAY": "2024-01-02"}


def test_changing_a_returned_value_changes_nothing_else(write):
    write("jobqueue.slurm.job-script-prologue: [a]")
    config.get("jobqueue.slurm.job-script-prologue").append("b")
    assert config.get("jobqueue.slurm.job-script-prologue") == ["a"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("adaptive:\n  interval: soon", r"line 2: adaptive.interval cannot be 'soon'.*'250ms'"),
        ("adaptive:\n  interval:", r"line 2: adaptive.interval cannot be empty"),
        ("adaptive:\n  interval: {a: 1}", r"line 2: adaptive.interval .* must be one value"),
        ("worker.resources:\n  A: 1\n  B: x", r"line 3: worker.resources.B cannot be 'x'"),
        ("adaptive: 3", r"line 1: adaptive is 3, but must hold keys"),
        ("- adaptive", r"line 1: the top level"),
        ("adaptive:\n  wait-count: 1\n  wait_count: 2", r"line 3: .* set twice.* line 2"),
        ("adaptive:\n\tminimum: 1", r"line 2: .* tab"),
        ("adaptive: [\n", r"line 2: not valid YAML"),
        ("\n\x1b", r"line 2: .* U\+001B"),
        (CLEAN.encode("latin-1"), r"line 1: .* Save the file as UTF-8"),
        ("a: !!python/name:os.getcwd ''", r"line 1: the tag"),
        ("a: &a {b: *a}", r"levels"),
        pytest.param(ALIAS_BOMB, r"100,000 values", id="aliases"),
        pytest.param("- " * 2000, r"nested too deeply", id="deep"),
        pytest.param("#" * (MAX_FILE_SIZE + 1), r"larger than", id="large"),
    ],
)
def test_faults_name_file_line_and_cause(write, content, message):
    path = write(content)
    with pytest.raises(ConfigError, match=message) as raised:
        load()
    assert str(raised.value).startswith(str(path))
    assert str(raised.value).isprintable()


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("adaptive.intervall", "adaptive.interval"),
        ("adaptive.waitCount", "adaptive.wait-count"),
        ("maximum", "adaptive.maximum"),
        ("scheduler.minimum", "adaptive.minimum"),
        ("worker.memory.spil", "worker.memory.spill"),
        ("slurm.queue", "jobqueue.slurm.queue"),
        ("jobque.slurm.queue", "jobqueue.slurm.queue"),
    ],
)
def test_unknown_and_misplaced_keys_warn_with_the_nearest(write, written, meant):
    write(f"{written}: 1")
    with pytest.warns(ConfigWarning, match=f"line 1: .*'{written}'.* mean '{meant}'"):
        load()


def test_unused_keys_of_dask_are_accepted_quietly(write):
    write("worker.memory.spill: false\nlogging: {distributed.client: info}\ntick-time: 1s")
    assert config.get("logging") == {"distributed.client": "info"}
    assert config.get("admin.tick.interval") == "1s"


def test_alias_works_but_loses_to_the_current_name(write):
    write("scheduler.allowed-failures: 1\nallowed_failures: 2\nconnect-timeout: 3s")
    with pytest.warns(FutureWarning, match="deprecated"):
        loaded = load()
    assert (loaded["scheduler.allowed-failures"], loaded["comm.timeouts.connect"]) == (1, 3)


def test_user_folder_follows_xdg_and_skips_hidden_files(write, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "xdg"))
    write(CLEAN, "xdg/tidemill/a.yaml")
    write(b"\xff\x00\xff", "xdg/tidemill/._a.yaml")
    assert load()["adaptive.wait-count"] == 10


def test_chosen_file_must_exist_and_be_a_file(monkeypatch):
    monkeypatch.setenv("TIDEMILL_CONFIG", "chosen.yaml")
    with pytest.raises(ConfigError, match=r"chosen.yaml: \$TIDEMILL_CONFIG .* does not exist"):
        load()
    os.mkfifo("chosen.yaml")
    with pytest.raises(ConfigError, match="not a regular file"):
        load()


@pytest.mark.parametrize("name", ["tidemill.yaml", "home/.config/dask/dask.yaml"])
def test_file_is_refused_once_anyone_can_write_it(write, name):
    path = write("distributed.adaptive.minimum: 1", name)
    assert load()["adaptive.minimum"] == 1
    path.chmod(0o666)
    with pytest.raises(ConfigError, match="anyone can write this file"):
        load()


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
@pytest.mark.parametrize("through_link", [False, True])
def test_file_of_another_user_is_refused_in_an_open_folder(write, monkeypatch, through_link):
    path = write(CLEAN, "open/a.yaml")
    if through_link:
        os.symlink(path, "tidemill.yaml")
    else:
        monkeypatch.setenv("TIDEMILL_CONFIG", str(path))
    os.chown(path, 12345, -1)
    assert load()["adaptive.wait-count"] == 10
    path.parent.chmod(0o1777)
    with pytest.raises(ConfigError, match="another user"):
        load()


FRAGMENTS = [
    *["adaptive", "minimum", "worker.resources", "nanny.environ", "jobqueue", "distributed"],
    *[": ", "\n", "\n  ", "- ", "{", "}", "[", "]", ", ", ".", "'", '"', "\\U", "F" * 8, "? "],
    *["&a ", "*a", "<<", "!!int ", "!!bool ", "!!float ", "1", "0x", "_", ".nan", "~", "=", "---"],
]


@settings(derandomize=True, max_examples=500, deadline=None)
@given(st.lists(st.sampled_from(FRAGMENTS), max_size=12).map("".join))
def test_any_text_loads_or_gets_a_one_line_error(text):
    try:
        entries = own_layer(parse_yaml(text, "file.yaml")).entries
        assert Settings([*default_layer().entries, *entries])["adaptive.minimum"] >= 0
    except ConfigError as error:
        assert str(error).startswith("file.yaml")
        assert str(error).isprintable()
