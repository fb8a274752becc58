"""The size that a SlurmProvider's nodes are taken to have."""

import os

import pytest
from parsl.providers import SlurmProvider

from tidemill.integrations.parsl.slurm import slurm_options

NODE = (
    "NodeName=g1 Arch=x86_64 CoresPerSocket=64 CPUAlloc=0 {cpus}CPUTot=128 CPULoad=0.00 "
    "RealMemory=500000 AllocMem=0 Sockets=1 Boards=1 {reserved}State=IDLE ThreadsPerCore=2 "
    "Partitions=gpu Comment=was RealMemory=1"
)
RESERVED = "CoreSpecCount=8 CPUSpecList=0-15 MemSpecLimit=20000 "


@pytest.mark.parametrize(
    ("shown", "cores", "mebibytes"),
    [
        (NODE.format(cpus="CPUEfctv=112 ", reserved=RESERVED), 112, 480_000),
        (NODE.format(cpus="", reserved=RESERVED), 112, 480_000),
        (NODE.format(cpus="CPUEfctv=128 ", reserved=""), 128, 500_000),
        ("", 128, 500_000),
    ],
    ids=["reserved", "before Slurm 22.05", "none reserved", "scontrol says nothing"],
)
def test_what_the_system_reserves_is_not_asked_for(tmp_path, monkeypatch, shown, cores, mebibytes):
    scripts = {
        "sinfo": "echo 'gpu 128 500000 g[1-2]'",
        "scontrol": f"[ \"$*\" = '--oneliner show node g[1-2]' ] && echo '{shown}'",
    }
    for name, script in scripts.items():
        (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    options = slurm_options(SlurmProvider("gpu"))
    assert (options["cores"], options["memory"]) == (cores, mebibytes * 2**20)
