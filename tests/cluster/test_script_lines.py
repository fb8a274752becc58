"""Whatever is written into a job's script stays on its line."""

import pytest

from tidemill import SlurmCluster
from tidemill.config.errors import ConfigError

BASE = {"cores": 1, "memory": "1GB"}
BASE["scheduler_options"] = {"host": "127.0.0.1", "dashboard_address": None}
TEXTS = ["queue", "account", "job_name", "interface", "local_directory", "log_directory"]
TEXTS += ["python", "shebang"]


@pytest.fixture(scope="module")
def cluster():
    with SlurmCluster(**BASE, job_script_prologue=["if true\nthen :\nfi"]) as cluster:
        yield cluster


@pytest.mark.parametrize("character", "\n\r\0\f\x1b\u2028")
def test_an_option_with_a_control_character_is_refused(cluster, character):
    text = f"a{character}b"
    for options in (
        *({name: text} for name in TEXTS),
        {"job_extra_directives": [f"--comment={text}"]},
        {"resources": {text: 1}},
        {"worker_extra_args": ["--local-directory", f"'{text}'"]},
        {"worker_extra_args": ["--interface", f"'{text}'"]},
    ):
        with pytest.raises(ConfigError, match="control character"):
            cluster.add_pool("other", **options)


@pytest.mark.parametrize("source", ["variable", "folder", "path", "shared"])
def test_a_line_break_from_the_surroundings_is_refused(source, monkeypatch, tmp_path):
    (odd := tmp_path / "two\nlines").mkdir()
    options = {}
    if source == "variable":
        monkeypatch.setenv("LOGS", str(odd))
        options["log_directory"] = "$LOGS"
    elif source == "folder":
        monkeypatch.chdir(odd)
        options["log_directory"] = "logs"
    elif source == "path":
        monkeypatch.syspath_prepend(odd)
    else:
        options["shared_temp_directory"] = odd
    with pytest.raises(ConfigError, match=r"control character.*two\\nlines"):
        SlurmCluster(**BASE, **options)
    assert not list(odd.iterdir())


def test_shell_text_may_have_several_lines(cluster):
    assert "\nif true\nthen :\nfi\n" in cluster.job_script()
