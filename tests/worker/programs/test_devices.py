"""Finding the GPUs of any maker, and confining each task to its own."""

import os

import pytest

from tests.machine import require_mpi4py
from tests.support import wait_until
from tests.tasks import held, inc, notes
from tidemill import Client, Unschedulable
from tidemill.runtime.devices import DEVICE_VARIABLES, hiding, showing, visible_devices
from tidemill.worker.shared.options import shape_from_options

CUDA, ROCR, HIP = "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"
OPENCL, ZE = "GPU_DEVICE_ORDINAL", "ZE_AFFINITY_MASK"
MACHINE = list("01234567")


@pytest.fixture(autouse=True)
def no_devices(monkeypatch):
    for name in DEVICE_VARIABLES:
        monkeypatch.delenv(name, raising=False)


def picked(devices, text):
    """A runtime reads its list up to the first entry that is not one of its devices."""
    chosen = []
    for entry in text.split(","):
        if not entry.isdigit() or int(entry) >= len(devices):
            break
        chosen.append(devices[int(entry)])
    return chosen


def cuda(env):
    return picked(MACHINE, env[CUDA]) if CUDA in env else MACHINE


def rocr(env):
    return picked(MACHINE, env[ROCR]) if ROCR in env else MACHINE


def hip(env):
    text = env.get(HIP) or env.get(CUDA)
    return picked(rocr(env), text) if text else rocr(env)


def amd_opencl(env):
    return picked(rocr(env), env[OPENCL]) if env.get(OPENCL) else rocr(env)


def level_zero(env):
    return picked(MACHINE, env[ZE]) if env.get(ZE) else MACHINE


# What a job is given, the devices that this means, and the runtimes that it may be meant for.
SITES = [
    ({CUDA: "2,5"}, "25", [cuda, hip]),
    ({ROCR: "0,1,2,3"}, "0123", [rocr, hip, amd_opencl]),
    ({HIP: "6,3"}, "63", [hip]),
    ({OPENCL: "1,2"}, "12", [amd_opencl]),
    ({ZE: "4,5"}, "45", [level_zero]),
    ({ROCR: "4,5,6,7", HIP: "1,3"}, "57", [rocr, hip]),
    ({ROCR: "1,2,3", HIP: "1,2"}, "23", [rocr, hip]),
    ({ROCR: "4,5", CUDA: "0,1"}, "45", [rocr, hip]),
    (dict.fromkeys((CUDA, ROCR, OPENCL, ZE), "2,3"), "23", [cuda, hip, amd_opencl, level_zero]),
    (dict.fromkeys((CUDA, ROCR, OPENCL, ZE), "0,1"), "01", [cuda, hip, amd_opencl, level_zero]),
    ({ROCR: "2,3", CUDA: "3"}, "3", [cuda, hip]),
    ({"SGE_HGR_gpu": "gpu1 gpu3"}, "13", [cuda, hip, level_zero]),
    ({"_CONDOR_AssignedGPUs": "CUDA0, CUDA2"}, "02", [cuda, hip, level_zero]),
]


@pytest.mark.parametrize(("env", "devices", "runtimes"), SITES)
def test_every_runtime_shows_a_task_its_own_devices_and_no_others(env, devices, runtimes):
    assert visible_devices(env) == tuple(devices)
    hidden = {**env, **hiding(env)}
    assert not visible_devices(hidden)
    for own in ([devices[-1]], list(devices)):
        for before in (env, hidden):
            after = {**before, **showing(own, before)}
            assert [runtime(after) for runtime in runtimes] == [own] * len(runtimes)
            assert visible_devices(after) == tuple(own)


@pytest.mark.parametrize(
    ("variable", "runtime"), [(CUDA, cuda), (ROCR, hip), (HIP, hip), (ZE, level_zero)]
)
def test_a_task_without_devices_is_shown_none(variable, runtime):
    assert runtime(hiding({variable: "0,1"})) == []


def test_names_that_are_not_numbers_are_kept(tmp_path):
    assert visible_devices({ZE: "0.0,0.1"}) == ("0.0", "0.1")
    assert visible_devices({"_CONDOR_AssignedGPUs": "GPU-12345678"}) == ("GPU-12345678",)
    here = os.uname().nodename
    (tmp_path / "gpus").write_text(f"{here}-gpu1\n{here}-gpu2\nanother-node-gpu0\n")
    assert visible_devices({"PBS_GPUFILE": str(tmp_path / "gpus")}) == ("1", "2")


@pytest.mark.parametrize(
    "env",
    [
        {"SLURM_JOB_ID": "1", CUDA: "NoDevFiles", OPENCL: "NoDevFiles"},
        {"SLURM_JOB_ID": "1", ROCR: ""},
        {"PBS_JOBID": "1.server", CUDA: ""},
        {"FLUX_JOB_ID": "f1", CUDA: "-1"},
        {"_CONDOR_JOB_AD": ".job.ad", CUDA: "10000"},
    ],
)
def test_a_job_that_was_given_no_devices_offers_none_even_if_some_were_declared(env):
    assert not shape_from_options({"env": env, "resources": {"gpus": 2}}).offer.get("gpus")


def test_such_a_job_runs_no_gpu_task():
    options = {"env": {"SLURM_JOB_ID": "1", CUDA: "NoDevFiles"}, "resources": {"gpus": 1}}
    with Client(n_workers=1, dashboard_address=None, **options) as client:
        assert type(client.submit(inc, 1, resources={"gpus": 1}).exception()) is Unschedulable


@pytest.mark.parametrize(("variable", "runtime"), [(ROCR, hip), (ZE, level_zero)])
def test_tasks_share_out_the_devices_of_amd_and_intel(gate, tmp_path, variable, runtime):
    def look():
        return held(gate, "".join(runtime(os.environ)), tmp_path / "log")

    with Client(n_workers=2, dashboard_address=None, env={variable: "4,6"}) as client:
        futures = [client.submit(look, resources={"gpus": 1}, pure=False) for _ in "ab"]
        wait_until(lambda: len(notes(tmp_path / "log")) == 2)
        gate.touch()
        assert sorted(client.gather(futures)) == ["4", "6"]
        assert client.shell(f"echo ${variable}", resources={"gpus": 2}).result().stdout == "4,6\n"


def test_each_rank_has_an_amd_device_of_its_own_and_other_tasks_have_none():
    require_mpi4py()

    def look():
        return hip(os.environ)

    options = {"env": {ROCR: "4,6"}, "resources": {"gpus": 1}}
    with Client(n_workers=2, dashboard_address=None, **options) as client:
        assert client.submit(look, resources={"ranks": 2, "gpus": 1}).result() == [["4"], ["6"]]
        assert client.submit(look, pure=False).result() == []
