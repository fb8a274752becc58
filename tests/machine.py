"""What this machine can do, found by trying it: a program may be installed and yet not work."""

import functools
import subprocess
import sys
import tempfile

import pytest

from tests.support import ROOT

UNSHARE = ["unshare", "--map-root-user", "--mount"]


@functools.cache
def _succeeds(*command):
    with tempfile.TemporaryDirectory() as folder:
        try:
            return not subprocess.run(
                command, cwd=folder, capture_output=True, timeout=60
            ).returncode
        except (OSError, subprocess.TimeoutExpired):
            return False


def require_mounts():
    if not _succeeds(*UNSHARE, "mount", "-t", "tmpfs", "none", "."):
        pytest.skip("needs mount namespaces")


def require_mpi():
    """A launcher that starts two ranks, as root too, and on one core."""
    allow = ("ALLOW_RUN_AS_ROOT", "ALLOW_RUN_AS_ROOT_CONFIRM", "MCA_rmaps_base_oversubscribe")
    settings = [f"OMPI_{name}=1" for name in allow]
    settings.append("PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe")
    if not _succeeds("env", *settings, "mpiexec", "-n", "2", "true"):
        pytest.skip("needs MPI")


def require_mpi_compiler():
    require_mpi()
    if not _succeeds("mpicc", ROOT / "examples" / "pi.c", "-o", "pi"):
        pytest.skip("needs an MPI compiler, with mpi.h")


def require_mpi4py():
    require_mpi()
    if not _succeeds(sys.executable, "-c", "from mpi4py import MPI"):
        pytest.skip("needs mpi4py, with an MPI library that it can load")
