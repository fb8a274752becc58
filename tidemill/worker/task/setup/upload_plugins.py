"""Plugins that carry files to every worker, under dask's names."""

import os
import sys
from collections.abc import Callable, Collection
from pathlib import Path
from typing import Any

from tidemill.worker.task.setup.plugins import NannyPlugin, WorkerPlugin
from tidemill.worker.task.setup.uploads import check_upload, place, read_upload, receive


class UploadFile(WorkerPlugin):
    """Does what ``client.upload_file`` does, as a plugin.

    Parameters
    ----------
    filepath
        The file. It is read now.
    load
        Whether workers import it at once. They do by default.
    """

    def __init__(self, filepath: str | os.PathLike[str], load: bool = True) -> None:
        self.filename, content = read_upload(filepath, load)
        self.name = f"upload-{self.filename}"
        self._files = {self.filename: content}
        self._load = load

    def setup(self, worker: Any) -> None:
        receive(self.filename, self._files[self.filename], self._load)


class UploadDirectory(NannyPlugin):
    """Copies a folder into the ``local_directory`` of every worker, present and future.

    Tasks can then import the folder as a package. It may hold up to 256 MiB, and is read now.

    Parameters
    ----------
    path
        The folder.
    restart_workers
        Whether to restart the workers, so that none keeps older code. It is off by default.
    update_path
        Whether tasks can also import the modules in the folder by their own names.
    skip_words
        The names of folders inside it that are left out.
    skip
        Functions that are given a file's path, and return True to leave it out. By default
        ``.pyc`` files are.
    mode
        Accepted for dask's sake. Only workers get the folder.

    Examples
    --------
    >>> from pathlib import Path
    >>> Path("survey").mkdir()
    >>> _ = Path("survey/units.py").write_text("MILE = 1609.344")
    >>> _ = client.register_plugin(UploadDirectory("survey"))
    >>> def mile():
    ...     from survey.units import MILE
    ...     return MILE
    >>> client.submit(mile).result()
    1609.344
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        restart_workers: bool = False,
        update_path: bool = False,
        skip_words: Collection[str] = (".git", ".github", ".pytest_cache", "tests", "docs"),
        skip: Collection[Callable[[str], object]] = (lambda name: name.endswith(".pyc"),),
        mode: str = "workers",
    ) -> None:
        if mode not in ("all", "scheduler", "workers"):
            raise ValueError(f"mode must be 'all', 'scheduler' or 'workers', not {mode!r}.")
        root = Path(os.path.abspath(Path(path).expanduser()))
        if not root.is_dir():
            raise NotADirectoryError(f"{root} is not a folder. For a file, use client.upload_file.")
        files, nbytes = list[Path](), 0
        for folder, inner, names in os.walk(root):
            inner[:] = [each for each in inner if each not in skip_words]
            for file in (Path(folder, name) for name in names):
                if file.is_file() and not any(leaves_out(str(file)) for leaves_out in skip):
                    files.append(file)
                    check_upload(root, nbytes := nbytes + file.stat().st_size)
        self.path, self.name = root.name, f"upload-directory-{root.name}"
        self.restart, self.update_path = restart_workers, update_path
        self._files = {str(file.relative_to(root.parent)): file.read_bytes() for file in files}
        self._programs = {
            str(file.relative_to(root.parent)) for file in files if os.access(file, os.X_OK)
        }

    def setup(self, nanny: Any) -> None:
        folder = nanny.local_directory
        for name, content in self._files.items():
            place(name, content, is_program=name in self._programs)
        for entry in (folder, os.path.join(folder, self.path))[: 1 + bool(self.update_path)]:
            if entry not in sys.path:
                sys.path.insert(0, entry)
        sys.path_importer_cache.clear()
