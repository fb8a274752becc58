"""Which MPI library a program uses, and so how its ranks can find each other."""

import os
import re
import shutil
import sys
from collections.abc import Mapping
from typing import NamedTuple

from tidemill.worker.programs.mpi.asking import output_of


class Library(NamedTuple):
    family: str  # Whose mpiexec suits it. Empty if any may.
    plugins: tuple[str, ...]  # Those of srun's --mpi that it may work with, the best first.


UNKNOWN = Library("", ())
OPEN_MPI = Library("openmpi", ("pmix",))
OLDER_OPEN_MPI = Library("openmpi", ("pmix", "pmi2"))  # Before 5, it could be built --with-pmi.
MPICH = Library("mpich", ("pmi2",))  # And those that come from it, such as Intel's and MVAPICH.
MPICH_WITH_PMIX = Library("", ("pmix", "pmi2"))
CRAY = Library("cray", ("cray_shasta",))

_LIST_LOADED = """import sys
sys.path[:] = sys.argv[1:]
import mpi4py
mpi4py.rc.initialize = False
from mpi4py import MPI
print(*{line.split()[-1] for line in open("/proc/self/maps")}, sep="\\n")"""


def of_program(program: str, directory: str, env: Mapping[str, str]) -> Library:
    path = (
        os.path.join(directory, program)
        if "/" in program
        else shutil.which(program, path=env.get("PATH"))
    )
    if not path or not os.path.isfile(path):
        return UNKNOWN
    return among(output_of("ldd", path, changed=os.path.getmtime(path)), env)


def of_mpi4py() -> Library:
    """It chooses its library as it is imported, which must not happen in the worker."""
    choice = tuple(map(os.environ.get, ("MPI4PY_MPIABI", "MPI4PY_LIBMPI", "LD_LIBRARY_PATH")))
    path = [entry for entry in sys.path if isinstance(entry, str)]
    return among(output_of(sys.executable, "-c", _LIST_LOADED, *path, changed=choice), os.environ)


def among(libraries: str, env: Mapping[str, str]) -> Library:
    """``libraries`` is any text that lists a process's shared libraries."""
    if re.search(r"libmpi(ch)?_(gnu|cray|intel|nvidia|aocc|amd)|/opt/cray/\S*/libmpi", libraries):
        return CRAY
    if re.search(r"libmpi\.so\.[2-9]\d|libopen-pal", libraries):
        return OPEN_MPI if re.search(r"libopen-pal\S*\.so\.[5-9]\d", libraries) else OLDER_OPEN_MPI
    if not re.search(r"libmpich|libmpi\.so\.12", libraries):
        return UNKNOWN
    # Intel's loads the one that this variable names.
    return MPICH_WITH_PMIX if "libpmix" in libraries + env.get("I_MPI_PMI_LIBRARY", "") else MPICH


def works_with(library: Library, plugin: str) -> bool:
    """False only if it is certain not to."""
    if library == OLDER_OPEN_MPI and plugin == "pmi2":
        components = output_of("ompi_info")
        return "MCA pmix" not in components or "MCA pmix: s2" in components
    return library == UNKNOWN or plugin in library.plugins or plugin not in ("pmix", "pmi2")


def rank_variables(library: Library, is_under_srun: bool) -> list[str]:
    """How it learns a rank's place. Without one of these, it makes a world for each rank."""
    by_pmix, by_pmi = ["OMPI_COMM_WORLD_RANK", "PMIX_RANK"], ["PMI_RANK", "PALS_RANKID"]
    if library == CRAY:
        return [*by_pmi, "ALPS_APP_PE", *(["SLURM_PROCID"] if is_under_srun else [])]
    if library == MPICH:
        return [*by_pmi, "ALPS_APP_PE"]
    # Under srun, an older Open MPI that lacks PMI-2 says so itself, and aborts.
    if library == OPEN_MPI or (library == OLDER_OPEN_MPI and not is_under_srun):
        return by_pmix
    return [*by_pmix, *by_pmi, "ALPS_APP_PE"]
