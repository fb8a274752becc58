"""What is kept of a command's attempts, and commands that need not run again."""

import re
import socket
import sys
import time
from pathlib import Path

import pytest

from tests.support import cli_runner
from tests.tasks import notes
from tidemill import Client, CommandFailed, StagingError, wait
from tidemill.cli import main


def test_a_retry_keeps_the_failed_attempts_log_and_the_result_has_its_facts(client, tmp_path):
    log, before = tmp_path / "logs" / "err", time.time()
    hold = f"{sys.executable} -c 'x = b\"1\" * 10**8'"
    line = (
        f"if mkdir {tmp_path}/once 2>&1; then echo first >&2; exit 75; fi; echo second >&2; {hold}"
    )
    result = client.shell(line, stderr=log, retries=1).result()
    assert (log.read_text(), Path(f"{log}.attempt-1").read_text()) == ("second\n", "first\n")
    assert (result.attempt, result.host) == (2, socket.gethostname())
    assert result.logs == {"stderr": str(log)} and result.peak_memory > 10**8
    assert before < result.started < result.ended < time.time()


def test_a_failed_commands_directory_is_kept_and_status_counts_it(client, tmp_path):
    failing = client.shell("echo half > state; exit 3", keep_failed=tmp_path / "failed")
    wait([failing, fine := client.shell("touch x", keep_failed=tmp_path / "failed")])
    (kept,) = (tmp_path / "failed").iterdir()
    assert (kept / "state").read_text() == "half\n" and fine.status == "finished"
    with pytest.raises(CommandFailed, match=re.escape(str(kept))):
        failing.result()
    assert "1 failed" in cli_runner().invoke(main, ["status", client.scheduler.address]).stdout


def test_a_command_does_not_run_if_its_output_could_not_be_published(client, tmp_path):
    (tmp_path / "taken" / "inside").mkdir(parents=True)
    with pytest.raises(StagingError, match="holds files already"):
        client.shell(f"touch {tmp_path}/ran; mkdir a", outputs={"a": tmp_path / "taken"}).result()
    assert not (tmp_path / "ran").exists()


def test_pure_commands_are_skipped_while_their_files_are_unchanged(tmp_path):
    log, source, result = (tmp_path / name for name in ("log", "source", "result"))

    def runs():
        log.unlink(missing_ok=True)
        with Client(n_workers=1, dashboard_address=None, run_directory=tmp_path / "run") as client:
            files = {"inputs": {"in": source}, "outputs": ["out"]}
            first = client.shell(f"echo first >> {log}; cp in out", **files, key="a", pure=True)
            files = {"inputs": {"in": first.outputs["out"]}, "outputs": {"out": result}}
            client.shell(f"echo second >> {log}; cp in out", **files, pure=True).result()
        assert result.read_text() == source.read_text()
        return notes(log)

    source.write_text("a")
    assert (runs(), runs()) == (["first", "second"], [])
    result.write_text("edited")
    assert runs() == ["second"]
    source.write_text("bb")
    assert runs() == ["first", "second"]


@pytest.mark.parametrize(
    ("options", "why"),
    [
        ({"signal": "USR1"}, "restartable"),
        ({"restartable": True, "signal": "KILL"}, "No program can act"),
        ({"restartable": True, "signal": "USER1"}, "not a signal"),
        ({"restartable": True, "notice": 0}, "above zero"),
        ({"keep_failed": "kept", "cwd": "."}, "stay there"),
    ],
)
def test_options_that_cannot_work_are_refused(options, why):
    client = Client(n_workers=0, processes=False, dashboard_address=None)
    with client, pytest.raises(ValueError, match=why):
        client.shell("true", **options)
