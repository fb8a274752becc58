"""Workflows from WfCommons' recipes, kept on disk because they are slow to make."""

import contextlib
import importlib.metadata
import os
import random
import tempfile
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from tidemill.config.text import quote
from tidemill.geo.graphs import Graph, read_graph
from tidemill.model.extras import missing, require

RECIPES = ("montage", "epigenomics", "genome")
_PURPOSE = "Making workflows from recipes"


def generator_version() -> str:
    try:
        return importlib.metadata.version("wfcommons")
    except importlib.metadata.PackageNotFoundError:
        raise missing("wfcommons", "recipes", _PURPOSE) from None


def generate_graph(recipe: str, tasks: int, seed: int | Sequence[int]) -> Graph:
    """Make a synthetic workflow from one of WfCommons' recipes.

    This needs the extra ``tidemill[recipes]``. Workflows are slow to make, so they are kept in
    ``~/.cache/tidemill``, or under ``$XDG_CACHE_HOME``. Do not call it from several threads at
    once, because WfCommons draws from the global random state.

    Parameters
    ----------
    recipe
        ``"montage"``, ``"epigenomics"`` or ``"genome"``.
    tasks
        The most tasks that the workflow may have.
    seed
        The same seed gives the same workflow.

    Returns
    -------
    Graph
        The workflow, as from ``read_graph``.

    Raises
    ------
    ValueError
        If there is no such recipe.
    """
    if recipe.lower() not in RECIPES:
        raise ValueError(f"There is no recipe {quote(recipe)}. Use {', '.join(RECIPES)}.")
    state = np.random.SeedSequence(seed).generate_state(4).tolist()
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    folder = cache / "tidemill" / f"wfcommons-{generator_version()}"
    path = folder / f"{recipe.lower()}-{tasks}-{''.join(f'{word:08x}' for word in state)}.json"
    with contextlib.suppress(ValueError):  # It is absent or damaged.
        return read_graph(path)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        scratch = tempfile.TemporaryDirectory(dir=folder)
    except OSError:
        scratch = tempfile.TemporaryDirectory()
    with scratch:
        draft = Path(scratch.name, path.name)
        _write(recipe.capitalize(), tasks, state, draft)
        graph = read_graph(draft)
        with contextlib.suppress(OSError):
            draft.replace(path)
    return graph


def _write(recipe: str, tasks: int, state: list[int], path: Path) -> None:
    before = random.getstate(), np.random.get_state()
    try:
        with warnings.catch_warnings(action="ignore"):
            wfcommons = require("wfcommons", "recipes", _PURPOSE)
            random.seed(repr(state))
            np.random.seed(state)
            source = getattr(wfcommons, f"{recipe}Recipe").from_num_tasks(tasks)
            wfcommons.WorkflowGenerator(source).build_workflow(recipe).write_json(path)
    finally:
        random.setstate(before[0])
        np.random.set_state(before[1])
