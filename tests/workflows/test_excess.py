"""Input files that are too large or too deep."""

import sys

import pytest

from tests.support import cli_runner, run_python
from tidemill.cli import main
from tidemill.workflows import wfformat

# Reads a file with only so many megabytes more than the process has.
CRAMPED = """
import resource, sys, psutil
from tidemill.cli import main, simulate
from tidemill.model.price_files import PriceFileError, read_prices
most = psutil.Process().memory_info().vms + int(sys.argv[1]) * 2**20
resource.setrlimit(resource.RLIMIT_AS, (most, most))
try:
    read_prices(sys.argv[2]) if sys.argv[2].endswith(".csv") else main(["simulate", sys.argv[2]])
except PriceFileError as error:
    print(error, file=sys.stderr)
    sys.exit(2)
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs a limit on address space")
@pytest.mark.parametrize(
    ("name", "start", "piece", "count", "megabytes"),
    [
        ("trace.json", "[", "[[]],", 3_000_000, 300),
        ("log.swf", "1", " 12", 6_000_000, 300),
        ("prices.csv", "price", ",12", 2_000_000, 40),
    ],
)
def test_a_file_that_does_not_fit_in_memory(tmp_path, name, start, piece, count, megabytes):
    (tmp_path / name).write_text(start + piece * count)
    done = run_python("-c", CRAMPED, megabytes, tmp_path / name)
    (line,) = done.stderr.splitlines()
    assert done.returncode == 2 and f"{name}: there is not enough memory" in line


def test_a_trace_of_countless_objects_is_refused_before_it_is_decoded(tmp_path, monkeypatch):
    monkeypatch.setattr(wfformat, "_MOST_CONTAINERS", 10)
    (tmp_path / "a.json").write_text(str([{}] * 10))
    with pytest.raises(wfformat.WorkflowError, match="over 10 objects"):
        wfformat.read_workflow(tmp_path / "a.json")


def test_a_command_that_runs_out_of_memory_later_says_so(tmp_path, monkeypatch):
    monkeypatch.setattr("tidemill.cli.simulate.read_trace", lambda *_: bytes(2**62))
    (tmp_path / "a.json").touch()
    done = cli_runner().invoke(main, ["simulate", str(tmp_path / "a.json")])
    assert done.exit_code == 2 and "not enough memory" in done.output
