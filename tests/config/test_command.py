import json

from tests.support import cli_runner
from tidemill.cli.config import command


def run(*arguments):
    return cli_runner().invoke(command, arguments)


def test_table_shows_values_and_origins(write):
    path = write('nanny.environ:\n  A: "[bold]x[/]\\e"\nworker.daemon: false')
    rows = {line.split()[0]: line.split()[1:] for line in run().stdout.splitlines()}
    assert rows["adaptive.interval"] == ["250ms", "default"]
    assert rows["nanny.environ.A"] == ["[bold]x[/]\\x1b", f"{path},", "line", "2"]
    assert rows["worker.daemon"][-2:] == ["(no", "effect)"]


def test_json_of_one_section(monkeypatch):
    monkeypatch.setenv("TIDEMILL_ADAPTIVE__MINIMUM", "2")
    report = json.loads(run("distributed.adaptive", "--json").stdout)
    assert all(key.startswith("adaptive.") for key in report)
    assert report["adaptive.maximum"]["value"] == "inf"
    expected = {"value": 2, "source": "$TIDEMILL_ADAPTIVE__MINIMUM", "used": True}
    assert report["adaptive.minimum"] == expected


def test_bad_file_gives_one_line_and_status_2(write):
    path = write("adaptive.minimum: few")
    result = run()
    assert (result.exit_code, result.stdout) == (2, "")
    [line] = result.stderr.splitlines()
    assert f"{path}, line 1: adaptive.minimum" in line


def test_warnings_stay_out_of_the_json(write):
    write("adaptive.minimun: 1")
    result = run("--json")
    assert json.loads(result.stdout)["adaptive.minimun"]["used"] is False
    assert result.stderr.startswith("Warning: ")


def test_unknown_key_argument():
    result = run("adaptve")
    assert result.exit_code == 2
    assert "Did you mean 'adaptive'?" in result.stderr
