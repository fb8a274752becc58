"""Putting the stand-in in place: in this process, and in the workers of its clusters."""

import copy
import os
import pickle
import sys
from types import ModuleType

from tidemill.compat.modules import PACKAGES, Finder, make_module
from tidemill.compat.names import MODULES
from tidemill.compat.worker import add_attributes
from tidemill.config.defaults import DEFAULTS
from tidemill.model.arguments import warn
from tidemill.runtime import stand_in
from tidemill.runtime.imports import when_imported
from tidemill.runtime.patches import Patch

_SECTIONS = (
    "adaptive",
    "comm",
    "dashboard",
    "nanny",
    "scheduler",
    "worker",
)  # Libraries read them.
_WITHOUT_EFFECT = {
    "comm": {"compression": False, "timeouts": {"tcp": "30s"}},
    "scheduler": {"work-stealing": True},
    "worker": {"daemon": False, "multiprocessing-method": "spawn"},
}


def install() -> None:
    """Have ``distributed``, ``dask.distributed`` and ``dask_jobqueue`` import Tidemill instead.

    This also holds in the workers of every cluster that this program uses, and whether or not the
    real packages are installed. Where dask behaves differently from Tidemill, dask's behaviour then
    applies. It cannot be undone, and calling it again does nothing.

    Call it before you import a library that uses dask. One that already has the real
    ``distributed`` keeps it, and you get a warning that names it.
    """
    if stand_in.is_installed:
        return
    from tidemill.config.settings import load

    [setting] = (settings := load()).entries("worker.share-inputs")
    stand_in.shares_inputs = setting.origin == "default" or settings["worker.share-inputs"]
    stand_in.worker_setup = pickle.dumps((_in_worker, (stand_in.shares_inputs,), {}, True))
    _put_in_place()
    for client in getattr(sys.modules.get("tidemill.client.client"), "default_clients", ()):
        client._connection.share_stand_in()


def _in_worker(shares_inputs: bool) -> None:
    from tidemill.worker.task.context import get_worker

    get_worker()._shares_inputs |= shares_inputs
    install()


_in_worker._prepares_process = True  # type: ignore[attr-defined]


def _put_in_place() -> None:
    stand_in.is_installed = True
    os.environ[stand_in.VARIABLE] = "1"  # For preloads and MPI ranks, which no set-up reaches.
    _prepare_for_children()
    modules = Patch("sys:modules").current
    real = {name: modules.pop(name) for name in list(modules) if _is_replaced(name)}
    Patch("sys:meta_path").current.insert(0, Finder)
    # dask's import may be under way, or it may be absent, and importing a parent imports dask.
    parents = {each.rpartition(".")[0] for each in MODULES if each.startswith("dask.distributed.")}
    modules.update({name: make_module(name) for name in parents})
    when_imported(
        "dask", lambda: vars(modules["dask"]).update(distributed=modules["dask.distributed"])
    )
    when_imported("dask", _give_dask_defaults)
    when_imported("tidemill.client.client", _make_executors_pure)
    add_attributes()
    if holders := real and _holders_of(real):
        warn(
            f"{', '.join(holders[:5])} imported dask's own distributed before "
            "tidemill.compat.install() was called, and will go on using it. Call that first."
        )


def _prepare_for_children() -> None:
    """multiprocessing's children take over ``sys.path``, and others read the variable."""
    folder = os.path.join(os.path.dirname(__file__), "for_children")
    if folder not in sys.path:
        sys.path.insert(1, folder)
    if folder not in (entries := os.environ.get("PYTHONPATH", "").split(os.pathsep)):
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, (folder, *entries)))


def _is_replaced(module: str) -> bool:
    return module.partition(".")[0] in PACKAGES or module.startswith("dask.distributed")


def _holders_of(real: dict[str, ModuleType]) -> list[str]:
    """dask itself imports ``distributed`` anew wherever it matters."""
    ids = {id(value) for module in real.values() for value in _own_objects(module)}
    return [
        name
        for name, module in list(sys.modules.items())
        if name.partition(".")[0] not in ("dask", "tidemill")
        and not ids.isdisjoint(map(id, list(getattr(module, "__dict__", {}).values())))
    ]


def _own_objects(module: ModuleType) -> list[object]:
    defined = (each for each in list(vars(module).values()) if callable(each))
    return [module, *(e for e in defined if getattr(e, "__module__", None) == module.__name__)]


def _make_executors_pure() -> None:
    sys.modules["tidemill.client.client"].Client.get_executor.__kwdefaults__["pure"] = True


def _give_dask_defaults() -> None:
    import dask.config

    ours = {name: copy.deepcopy(DEFAULTS[name]) for name in _SECTIONS}
    dask.config.update_defaults({"distributed": ours})
    dask.config.update_defaults({"distributed": _WITHOUT_EFFECT})
    # Else dask would choose its peer-to-peer methods wherever it finds a client, as in a task.
    tasks = {"method": "tasks"}
    dask.config.update_defaults({"dataframe": {"shuffle": tasks}, "array": {"rechunk": {**tasks}}})
