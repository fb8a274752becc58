"""How ranks are launched at sites that this machine cannot be. tests/slurm has real launches."""

import os
import shlex
import sys
import textwrap

import pytest

import tidemill
from tests.machine import require_mpi4py
from tidemill import Client
from tidemill.protocol.messages import Grant, Share
from tidemill.worker.programs.mpi import launchers, libraries

CRAY = "libmpi_gnu_91.so.12 => /opt/cray/pe/lib64/libmpi_gnu_91.so.12"
INTEL = "libmpi.so.12 => /opt/intel/oneapi/mpi/2021.10.0/lib/release/libmpi.so.12"
MPICH = "libmpich.so.12 => /lib/x86_64-linux-gnu/libmpich.so.12"
OPEN_MPI_4 = "libmpi.so.40 => /lib/libmpi.so.40\nlibopen-pal.so.40 => /lib/libopen-pal.so.40"
OPEN_MPI_5 = "libmpi.so.40 => /lib/libmpi.so.40\nlibopen-pal.so.80 => /lib/libopen-pal.so.80"
SLURM = {"SLURM_JOB_ID": "7"}
# What leads a launcher to each batch system.
JOBS = {
    **SLURM,
    **dict.fromkeys(("HYDRA_BOOTSTRAP", "I_MPI_HYDRA_BOOTSTRAP"), "slurm"),
    "HYDRA_LAUNCHER_EXTRA_ARGS": "--external-launcher",
    "I_MPI_HYDRA_BOOTSTRAP_EXEC_EXTRA_ARGS": "--external-launcher",
    "OMPI_MCA_plm_slurm_args": "--external-launcher",
    "PRTE_MCA_plm_slurm_args": "--external-launcher",
    "I_MPI_PMI_LIBRARY": "/usr/lib64/libpmi2.so",
    "PBS_ENVIRONMENT": "PBS_BATCH",
    **dict.fromkeys(("PBS_NODEFILE", "PE_HOSTFILE", "LSB_DJOB_HOSTFILE"), "/no/hosts"),
    "LSB_JOBID": "8",
    "LSB_MCPU_HOSTS": "a 4 b 4",
    "FLUX_JOB_ID": "f9",
    "OMPI_MCA_pmix": "flux",
}


class Site:
    """A folder of stand-ins for a site's commands, and nothing else on the PATH."""

    def __init__(self, folder):
        self.folder = folder
        (folder / "bin").mkdir()

    def program(self, name, text):
        path = self.folder / "bin" / name
        path.parent.mkdir(exist_ok=True)
        path.write_text(f"#!/bin/bash\n{textwrap.dedent(text)}\n")
        path.chmod(0o755)
        return str(path)

    def slurm(self, default="(null)", job=""):
        self.program("srun", "echo none pmi2 pmix cray_shasta")
        answers = f"*config) echo 'MpiDefault   = {default}';; *job*) echo {shlex.quote(job)};;"
        self.program("scontrol", f'case "$*" in {answers} *hostnames*) echo n2 n3;; esac')

    def choose(self, env, linked="", ranks=(("n1", 1), ("n2", 1)), choice="auto"):
        shares = [Share(host, n, 4, range(n), [[]] * n) for host, n in ranks]
        grant, env = Grant(1, sum(n for _, n in ranks), 0, shares), {**env, "PATH": self.path}
        library = libraries.among(linked, env)
        return launchers.choose(choice, grant, library, env, str(self.folder / "hosts"))

    @property
    def path(self):
        return str(self.folder / "bin")


@pytest.fixture
def site(tmp_path):
    return Site(tmp_path)


def local(launcher, env, workers=2):
    with tidemill.config.set({"worker.mpi-launcher": launcher}):
        return Client(n_workers=workers, dashboard_address=None, env=env)


@pytest.mark.parametrize("line", ["echo $SLURM_JOB_ID", "$TIDEMILL_MPIEXEC printenv SLURM_JOB_ID"])
def test_on_one_node_mpiexec_sees_no_batch_system_and_does_no_pinning(site, line):
    seen = site.folder / "seen"
    mpiexec = site.program("mpiexec", f'test $1 = -n || exit; env > {seen}; shift 2; exec "$@"')
    kept = {"PMIX_MCA_gds": "hash", "PMIX_INSTALL_PREFIX": "/opt/pmix", "PMI_NO_FORK": "1"}
    with local(mpiexec, {**JOBS, **kept, "I_MPI_PIN": "on"}, workers=1) as client:
        assert client.shell(line, resources={"ranks": 1}).result().stdout == "7\n"
    env = dict(line.partition("=")[::2] for line in seen.read_text().splitlines())
    assert not env.keys() & JOBS.keys()
    assert env.items() >= {**kept, "I_MPI_PIN": "off"}.items()


def test_a_real_mpiexec_starts_its_ranks_itself_inside_any_job():
    require_mpi4py()
    with local("auto", JOBS) as client:
        assert client.submit(lambda comm: comm.size, resources={"ranks": 2}).result() == [2, 2]


@pytest.mark.parametrize(
    ("default", "env", "linked", "added"),
    [
        ("(null)", {}, "", ["--mpi=pmix"]),
        ("none", {}, MPICH, ["--mpi=pmi2"]),
        ("none", {}, CRAY, ["--mpi=cray_shasta"]),
        ("none", {"SLURM_MPI_TYPE": "none"}, OPEN_MPI_5, ["--mpi=pmix"]),
        ("none", {"I_MPI_PMI_LIBRARY": "/lib/libpmix.so"}, INTEL, ["--mpi=pmix"]),
        ("pmix", {"SLURM_MPI_TYPE": "pmi2"}, OPEN_MPI_5, []),
        ("pmi2", {}, "", []),
        ("pmix_v4", {}, OPEN_MPI_5, []),
        ("cray_shasta", {}, CRAY, []),
        ("cray_shasta", {}, MPICH, []),
        ("pmi2", {}, OPEN_MPI_5, ["--mpi=pmix"]),  # These two could not work.
        ("pmix", {}, MPICH, ["--mpi=pmi2"]),
    ],
)
def test_the_sites_choice_of_plugin_holds_where_it_can_work(site, default, env, linked, added):
    site.slurm(default)
    launcher = site.choose({**SLURM, **env}, linked)
    assert [word for word in launcher.argv if word.startswith("--mpi")] == added
    assert launcher.env.get("SLURM_MPI_TYPE") != "none"


def test_one_node_uses_srun_if_no_mpiexec_suits_the_program(site):
    site.slurm()
    mpiexec = site.program("mpiexec", "echo 'mpiexec (Open MPI) 5.0.7'")
    firsts = [site.choose(SLURM, each, [("n1", 2)]).argv[0] for each in (CRAY, MPICH, OPEN_MPI_5)]
    assert firsts == ["srun", "srun", mpiexec]


def test_intel_mpi_is_pointed_to_slurms_library_unless_the_site_has_done_so(site):
    site.slurm()
    (site.folder / "lib64").mkdir()
    (library := site.folder / "lib64" / "libpmi2.so").touch()
    env, name = {**SLURM, "I_MPI_ROOT": "/opt/intel"}, "I_MPI_PMI_LIBRARY"
    assert site.choose(env, INTEL).env[name] == str(library)
    assert site.choose({**env, name: "/own/libpmi2.so"}, INTEL).env[name] == "/own/libpmi2.so"


def test_ranks_of_intel_mpi_that_go_on_alone_are_an_error(site):
    loop = 'test $1 = -n || exit; shift 2; for n in 0 1; do PMI_RANK=$n "$@"; done'
    with local(site.program("mpiexec", loop), {}) as client:
        future = client.shell("echo 'MPI startup(): PMI server not found.'", resources={"ranks": 2})
        with pytest.raises(RuntimeError, match=r"separate worlds.*I_MPI_PMI_LIBRARY"):
            future.result()


def test_only_an_older_open_mpi_under_srun_may_use_pmi2():
    def may(linked, is_under_srun):
        return "PMI_RANK" in libraries.rank_variables(libraries.among(linked, {}), is_under_srun)

    assert may(OPEN_MPI_4, True)
    assert not may(OPEN_MPI_4, False) and not may(OPEN_MPI_5, True)


@pytest.mark.parametrize(
    ("asked", "first", "added"),
    [
        ("TresPerJob=gres/gpu:7", "n2", ["--gres=gpu:2"]),
        ("TresPerTask=cpu=4,gres/gpu=2", "n2", ["--gres=gpu:2"]),
        ("TresPerJob=gres/gpu:7", "n1", ["--gpus-per-task=1", "--gpu-bind=none"]),
        ("TresPerNode=gres/gpu:2", "n2", []),
    ],
)
def test_a_step_holds_the_jobs_devices_on_its_own_nodes(site, asked, first, added):
    nodes = (
        "Nodes=n1 CPU_IDs=0-3 Mem=500 GRES=gpu:2080-ti:2(IDX:0-1),gpumem:20,gpu:a100:1(IDX:2) "
        "Nodes=n[2-3] CPU_IDs=0-3 Mem=500 GRES=gpu:2(IDX:1,3)"
    )
    site.slurm(job=f"JobId=70 ArrayJobId=7 \nJobId=7 ArrayJobId=7 {nodes} {asked}")
    launcher = site.choose(SLURM, ranks=[(f"{first}.site.org", 2), ("n3", 1)])
    assert [word for word in launcher.argv if word.startswith("--g")] == added
    assert (site.folder / "hosts").read_text().split() == [first, first, "n3"]


@pytest.mark.parametrize("job", [{"PBS_NODEFILE": "/hosts"}, {"LSB_MCPU_HOSTS": "n1 4 n2 4"}])
@pytest.mark.parametrize(
    ("version", "words"),
    [("HYDRA build details", "-hosts n1:2,n2:1"), ("Open MPI", "--host n1:2,n2:1 -x OWN ")],
)
def test_across_the_nodes_of_pbs_and_lsf_mpiexec_is_given_the_hosts(site, job, version, words):
    site.program("mpiexec", f"echo {version}")
    launcher = site.choose({**job, "OWN": "1"}, ranks=[("n1", 2), ("n2", 1)])
    assert words in " ".join(launcher.argv)
    assert launcher.env.items() >= job.items()


def test_crays_mpiexec_keeps_its_job_and_takes_only_even_layouts(site):
    mpiexec, job = site.program("pals/mpiexec", ""), {"PBS_NODEFILE": "/hosts"}
    launcher = site.choose(job, CRAY, [("n1", 2)], mpiexec)
    assert " ".join(launcher.argv[1:]) == "-n 2 --hosts n1 --ppn 2 --cpu-bind none"
    assert launcher.env.items() >= job.items()
    with pytest.raises(RuntimeError, match=r"had room for \[1, 2\]"):
        site.choose(job, CRAY, [("n1", 1), ("n2", 2)], mpiexec)


def test_across_the_nodes_of_flux_the_error_says_what_to_set(site):
    site.slurm()
    site.program("mpiexec", "")
    with pytest.raises(RuntimeError, match=r"Set worker\.mpi-launcher to an mpiexec that can"):
        site.choose({**SLURM, "FLUX_JOB_ID": "f9"})


@pytest.mark.parametrize(("env", "cause"), [(SLURM, "found no srun"), ({}, "sees no job")])
def test_a_container_that_lacks_slurm_is_named(site, monkeypatch, env, cause):
    monkeypatch.setenv("TIDEMILL_PYTHON", "apptainer exec a.sif python")
    site.program("mpiexec", "")
    with pytest.raises(RuntimeError, match=f"{cause}.*'apptainer exec a.sif python'.*bind"):
        site.choose(env)


@pytest.mark.parametrize(("detach", "times"), [(True, "1"), (False, "0")])
def test_a_rank_enters_a_wrapper_that_drops_variables_unless_it_is_inside(site, detach, times):
    """This srun starts its rank as a daemon would, or as its own child."""
    site.program("enter", 'cd /; exec env -i ENTERED=1 OWN=image "$@"')
    start = 'setsid -f bash -c \'read < "$0"; exec "$@"\' go "$@"; echo > go' if detach else '"$@"'
    srun = f"""
        test $1 = --mpi=list && exit
        while [[ $1 = --* ]]; do shift; done
        mkfifo go; export PMIX_RANK=0
        ({start}) | cat"""
    python = f"bin/enter {shlex.quote(sys.executable)}"
    env = {"TIDEMILL_PYTHON": python, "PWD": str(site.folder), "ENTERED": "0"}
    line = "echo $ENTERED $OWN $PMIX_RANK $(cat input -)"
    with local(site.program("srun", srun), env, workers=1) as client:
        options = {"env": {"OWN": "task"}, "inputs": {"input": b"here"}}
        result = client.shell(line, resources={"ranks": 1}, **options).result()
    assert result.stdout.split() == [times, "task", "0", "here"]


def test_tasks_in_processes_of_their_own_need_nothing_that_macos_lacks():
    def remove():
        for name in ("waitid", "pidfd_open", "sched_setaffinity", "sched_getaffinity"):
            vars(os).pop(name, None)

    with Client(n_workers=1, threads_per_worker=2, dashboard_address=None) as client:
        client.run(remove)
        for needs in ({"cores": 2}, {"walltime": 100}):
            assert client.submit(abs, -1, resources=needs, pure=False).result() == 1
            assert client.shell("echo a", resources=needs).result().stdout == "a\n"
