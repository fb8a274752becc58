import os
import sys
import zipfile
from pathlib import Path

import pytest

from tests.tasks import divide, inc, large, notes
from tidemill import Client, CommandFailed, StagingError, wait


async def test_a_string_is_for_bash_and_a_list_for_no_shell(make_cluster):
    async with Client(await make_cluster(n_workers=1)) as client:
        result = await client.shell("echo {1..3} $WHO; echo é >&2", env={"WHO": "me"})
        assert (result.returncode, result.stdout, result.stderr) == (0, "1 2 3 me\n", "é\n")
        words = ["printf", "%s|", "$HOME; *", 2, Path("a b"), client.submit(inc, 1)]
        assert (await client.shell(words)).stdout == "$HOME; *|2|a b|2|"


def test_each_call_runs_in_a_directory_that_only_a_failure_leaves(client, tmp_path):
    folders = [each.stdout.strip() for each in client.gather([client.shell("pwd") for _ in "ab"])]
    assert len(set(folders)) == 2 and not any(map(os.path.exists, folders))
    with pytest.raises(CommandFailed, match=r"(?s)status 3.*stderr:\nbad$") as caught:
        client.shell("pwd; touch clue; echo bad >&2; exit 3").result()
    assert (caught.value.returncode, caught.value.stderr) == (3, "bad\n")
    assert Path(caught.value.stdout.strip(), "clue").exists()
    client.shell("touch here", cwd=tmp_path).result()
    assert (tmp_path / "here").exists()


@pytest.mark.parametrize(
    ("command", "code", "text"),
    [
        (["no-such-program"], 127, "No such file"),
        (["/etc/passwd"], 126, "Permission denied"),
        ("kill -SEGV $$", -11, "SIGSEGV"),
    ],
)
def test_a_program_that_cannot_run_or_crashes(client, command, code, text):
    with pytest.raises(CommandFailed, match=text) as caught:
        client.shell(command).result()
    assert caught.value.returncode == code


def test_only_the_end_of_the_output_is_kept_unless_a_file_is_named(client, tmp_path):
    command = r"head -c 30000000 /dev/zero; printf '\xffend'; echo err >&2"
    for options in ({}, {"stdout": tmp_path / "logs" / "out"}):
        result = client.shell(command, **options).result()
        assert result.stdout.endswith("\0\ufffdend") and len(result.stdout) < 10_000
        assert result.stderr == "err\n"
    assert (tmp_path / "logs" / "out").stat().st_size == 30_000_004
    wait(
        client.shell(
            "echo a; echo b >&2; false", stdout=tmp_path / "both", stderr=tmp_path / "both"
        )
    )
    assert (tmp_path / "both").read_text() == "a\nb\n"


def test_a_command_neither_reads_our_input_nor_waits_for_its_background(client):
    assert client.shell("cat; sleep 1000 & yes >&2 & echo done").result().stdout == "done\n"


def test_after_and_retries(client, tmp_path):
    log = tmp_path / "log"
    flaky = client.shell(f"echo try >> {log}; test $(wc -l < {log}) = 3", retries=2)
    client.shell(f"echo then >> {log}", after=[flaky, client.submit(large, os.devnull, 1)]).result()
    with pytest.raises(ZeroDivisionError):
        client.shell(f"echo never >> {log}", after=client.submit(divide, 1, 0)).result()
    assert notes(log) == ["try", "try", "try", "then"]


@pytest.mark.parametrize(
    ("command", "options", "message"),
    [
        ("", {}, "A command is"),
        (["echo", None], {}, "text, paths"),
        ("true", {"inputs": {"../x": "a"}}, "not within"),
        ("true", {"outputs": {"/etc/x": "a"}}, "not within"),
        ("true", {"outputs": {"a/../../x": "a"}}, "not within"),
        ("true", {"inputs": ["a"]}, "maps names"),
        ("true", {"outputs": {"a": "x", "b": "x"}}, "same destination"),
        ("true", {"env": {"A=B": 1}}, "variable"),
        ("true", {"after": [1]}, "futures"),
        ("true", {"resources": {"ranks": 1.5}}, "whole number"),
    ],
)
def test_mistakes_are_refused_at_the_call(client, command, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        client.shell(command, **options)


def test_a_missing_cwd_is_named(client, tmp_path):
    with pytest.raises(StagingError, match="nowhere is not a folder"):
        client.shell("true", cwd=tmp_path / "nowhere").result()


def make_wheel(folder):
    wheel = folder / "only_there-1.0-py3-none-any.whl"
    with zipfile.ZipFile(wheel, "w") as archive:
        archive.writestr("only_there.py", "ANSWER = 42\ndef main(): print(ANSWER)\n")
        for name, text in {
            "METADATA": "Metadata-Version: 2.1\nName: only-there\nVersion: 1.0\n",
            "WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
            "entry_points.txt": "[console_scripts]\nonly-there = only_there:main\n",
            "RECORD": "",
        }.items():
            archive.writestr(f"only_there-1.0.dist-info/{name}", text)
    return wheel


@pytest.mark.long
def test_an_environment_is_built_once_and_has_its_packages_and_programs(tmp_path, capsys):
    environment = {"pip": ["--no-index", make_wheel(tmp_path)]}
    for _ in range(2):
        with Client(n_workers=1, dashboard_address=None, environment=environment) as client:
            assert client.submit(lambda: __import__("only_there").ANSWER).result() == 42
            assert client.shell(["only-there"]).result().stdout == "42\n"
    assert capsys.readouterr().err.count("building") == 1
    assert "only_there" not in sys.modules
    with pytest.raises(RuntimeError, match="no-such-package"):
        Client(environment={"pip": ["--no-index", "no-such-package"]})
    with pytest.raises(ValueError, match="environment must be"):
        Client(environment={"conda": ["numpy"]})
