"""``tidemill doctor`` on each batch system. tests/slurm has it with GPUs and MPI."""

import re
import sys

import pytest
import yaml

from tests.support import run_python


@pytest.fixture
def doctor(site, tmp_path, monkeypatch):
    def run(*words, **settings):
        command, submissions = site.counted_submissions()
        chosen = {**site.options, "submit_command": command, **settings}
        section = {key.replace("_", "-"): value for key, value in chosen.items()}
        (tmp_path / "settings.yaml").write_text(yaml.safe_dump({"jobqueue": {site.name: section}}))
        monkeypatch.setenv("TIDEMILL_CONFIG", str(tmp_path / "settings.yaml"))
        done = run_python("-m", "tidemill", "doctor", site.name, *words)
        print(done.stdout, done.stderr)
        assert len(submissions()) == 1 and not done.stderr
        steps = dict(pair[::-1] for pair in re.findall(r"^(\w+) +(\w+)  ", done.stdout, re.M))
        return done.returncode, steps, " ".join(done.stdout.split())

    return run


def test_a_site_that_works(doctor):
    status, steps, text = doctor(local_directory="/dev/shm")
    assert status == 0 and text.endswith("Tidemill works here.")
    for step in ("Settings", "Accepted", "Started", "Connected", "Python", "Packages", "Devices"):
        assert steps[step] == "ok"
    assert re.search(r"reached this machine at tls://\S+:\d+", text) and "settings.yaml" in text
    assert steps["Scratch"] == "note" and "It is in memory" in text and "MPI" in steps


def test_a_job_that_is_refused(doctor, site):
    status, steps, text = doctor(**site.system.refused)
    assert (status, steps["Accepted"]) == (1, "FAILED")
    assert re.search(f"{site.system.refusal}.* Fix: ", text)


def test_a_job_that_does_not_start(doctor, site):
    status, steps, text = doctor("--timeout", "3s", job_extra_directives=site.system.hold)
    assert (status, steps["Accepted"], steps["Started"]) == (1, "ok", "FAILED")
    assert "--timeout" in text


def test_a_python_without_tidemill(doctor):
    status, steps, text = doctor(python=f"{sys.executable} -IS")
    assert (status, steps["Connected"]) == (1, "FAILED")
    assert re.search("No module named tidemill.* Fix: Install Tidemill", text)


@pytest.mark.only_on("pbs")
def test_a_size_that_it_cannot_shrink_is_stated(doctor):
    spec = "select=1:ncpus=8:mem=4GB"
    *_, text = doctor("--timeout", "1s", resource_spec=spec, job_extra_directives=["-h"])
    assert "One PBS job of 8 cores and 4 GiB for 10m." in text
