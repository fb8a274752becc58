"""Plugins that change a worker's environment, under dask's names."""

import fcntl
import importlib
import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tidemill.worker.task.setup.plugins import NannyPlugin

_SHOWN_CHARACTERS = 2000


class Environ(NannyPlugin):
    """Sets environment variables in every worker, present and future.

    Registering it restarts the workers, so that the variables are set before a task imports
    anything. For those that a process reads as it starts, such as ``LD_LIBRARY_PATH``, use the
    cluster's ``env`` or ``job_script_prologue`` instead.

    Parameters
    ----------
    environ
        The variables. Their values are turned into text.

    Examples
    --------
    >>> import os
    >>> _ = client.register_plugin(Environ({"SURVEY": 2031}))
    >>> client.submit(os.getenv, "SURVEY").result()
    '2031'
    """

    restart = True

    def __init__(self, environ: Mapping[str, Any] | None = None) -> None:
        self.environ = {name: str(value) for name, value in (environ or {}).items()}

    def setup(self, nanny: Any) -> None:
        os.environ.update(self.environ)


class InstallPlugin(NannyPlugin):
    """Installs software where the scheduler runs, and then once on the node of every worker.

    Parameters
    ----------
    install_fn
        A function with no arguments. It must do no harm if the software is there already, as it
        is on nodes that share their files with the scheduler.
    restart_workers
        Whether to restart the workers afterwards, so that none keeps an older version imported.
    """

    def __init__(self, install_fn: Callable[[], object], restart_workers: bool) -> None:
        self.restart = restart_workers
        self._install = install_fn
        self._marker = f"installed-{os.urandom(8).hex()}"

    def setup(self, nanny: Any) -> None:
        with open(os.path.join(nanny.local_directory, self._marker), "a+") as marker:
            fcntl.flock(marker, fcntl.LOCK_EX)  # The workers of a node share that folder.
            if not os.fstat(marker.fileno()).st_size:
                self._install()
                marker.write("done")
        importlib.invalidate_caches()


class PipInstall(InstallPlugin):
    """Installs packages with pip into the environments of the scheduler and of the workers.

    To leave your own environment as it is, give the cluster ``environment={"pip": [...]}`` instead.

    Parameters
    ----------
    packages
        Lines as in a requirements file, which may name variables as ``${TOKEN}``.
    pip_options
        More arguments for ``pip install``.
    restart_workers
        Whether to restart the workers afterwards. It is off by default.
    """

    def __init__(
        self,
        packages: Sequence[str],
        pip_options: Sequence[str] | None = None,
        restart_workers: bool = False,
    ) -> None:
        super().__init__(_Pip(_words(packages), _words(pip_options)), restart_workers)


class CondaInstall(InstallPlugin):
    """Installs packages with conda into the environments of the scheduler and of the workers.

    It runs the first of ``conda``, ``mamba`` and ``micromamba`` that it finds.

    Parameters
    ----------
    packages
        Their names, with or without versions.
    conda_options
        More arguments for ``conda install``.
    restart_workers
        Whether to restart the workers afterwards. It is off by default.
    """

    def __init__(
        self,
        packages: Sequence[str],
        conda_options: Sequence[str] | None = None,
        restart_workers: bool = False,
    ) -> None:
        super().__init__(_Conda(_words(packages), _words(conda_options)), restart_workers)


class _Pip:
    def __init__(self, packages: list[str], options: list[str]) -> None:
        self.packages, self.options = packages, options

    def __call__(self) -> None:
        with tempfile.NamedTemporaryFile("w", encoding="utf-8", suffix=".txt") as requirements:
            print(*self.packages, sep="\n", file=requirements, flush=True)
            _run(
                "pip",
                [sys.executable, "-m", "pip", "install", *self.options, "-r", requirements.name],
            )


class _Conda:
    def __init__(self, packages: list[str], options: list[str]) -> None:
        self.packages, self.options = packages, options

    def __call__(self) -> None:
        names = (os.environ.get("CONDA_EXE") or "conda", "mamba", "micromamba")
        if (program := next(filter(None, map(shutil.which, names)), None)) is None:
            raise RuntimeError("conda install failed because conda could not be found on PATH.")
        is_placed = {"-p", "--prefix", "-n", "--name"} & {o.partition("=")[0] for o in self.options}
        place = [] if is_placed else ["--prefix", sys.prefix]
        _run("conda", [program, "install", "--yes", *place, *self.options, *self.packages])


def _words(given: Sequence[str] | None) -> list[str]:
    return [given] if isinstance(given, str) else list(map(str, given or ()))


def _run(tool: str, command: list[str]) -> None:
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, errors="replace")
    if done.returncode:
        said = (done.stderr or done.stdout).strip()[-_SHOWN_CHARACTERS:]
        raise RuntimeError(f"{tool} install failed with this message:\n{said}")
