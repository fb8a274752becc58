import json

import pytest

from tests.cli.test_commands import tidemill
from tidemill.workflows.throughput import Round, next_size


def test_rounds_are_sized_from_the_rate_until_one_is_long_enough():
    first, short, long = Round(10, 0.1, 2), Round(600, 1, 89), Round(800, 1, 90)
    assert next_size([], 120) == 10
    assert next_size([first], 120) == 600
    assert next_size([first, short], 120) == 809
    assert next_size([first, short, long], 120) is None
    assert next_size([Round(10, 1, 500)], 120) == 2


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.yaml", "adaptive: {maximum: 1}\nworker: {resources: {licence: 1}}"),
        ("b.py", "import tidemill\nconfig = tidemill.LocalCluster(resources={'licence': 1})"),
        (
            "c.py",
            "from tidemill import LocalCluster, config\n"
            "def fresh_config(): return LocalCluster(n_workers=0, resources={'licence': 1})",
        ),
    ],
)
def test_each_kind_of_configuration(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    resources = '{"cores": 1, "memory": 0, "licence": 1}'
    done = tidemill(
        "perf", "--config", tmp_path / name, "--resources", resources, "--time", 0.3, "--json"
    )
    rounds = json.loads(done.stdout)["rounds"]
    assert rounds[0]["tasks"] == 10
    assert done.stderr.count("tasks a second") == len(rounds) >= 2
    assert max(each["run_time_s"] for each in rounds) >= 0.225


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--resources", "{'cores': print('evaluated')}"], "literal dict"),
        (["--resources", "{'gpus': 1}"], "gpus=1"),
        (["--resources", "{'gpus': -1}"], "zero or more"),
        (["--time", "0"], "above zero"),
        (["--config", "absent.yaml"], "no file"),
        (["--config", __file__], "fresh_config"),
    ],
)
def test_bad_input_gets_one_line(arguments, cause):
    done = tidemill("perf", *arguments)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert cause in done.stderr
