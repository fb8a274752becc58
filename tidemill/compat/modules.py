"""The modules that stand in for dask's, and the finder that gives them to ``import``.

They load nothing until a name is read, so a worker pays only for what its tasks use.
"""

import importlib
import sys
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NoReturn

from tidemill.compat.names import HOMES, MODULES
from tidemill.model import absent

PACKAGES = ("distributed", "dask_jobqueue")
_ADVICE = {**absent.NAMES, **absent.OF_JOBQUEUE, **absent.OF_SUBMODULES}
_PRIVATE = "It is one of dask's inner parts, so what needs it has to run on dask."
_P2P = "Leave out the method 'p2p', or use 'tasks'. Tidemill then shuffles in its own way."


class Finder:
    @classmethod
    def find_spec(cls, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if name in MODULES:
            return _spec_of(name)
        if name.removeprefix("dask.").partition(".")[0] not in PACKAGES:
            return None
        others = (each for each in sys.meta_path if each is not cls and hasattr(each, "find_spec"))
        if spec := next(
            filter(None, (each.find_spec(name, path, target) for each in others)), None
        ):
            return spec
        # Given a ``name``, ``from ... import`` would replace this with words of its own.
        advice = _P2P if name.startswith("distributed.shuffle") else _PRIVATE
        raise ModuleNotFoundError(absent.absence(name, advice))

    @staticmethod
    def create_module(spec: ModuleSpec) -> ModuleType:
        return make_module(spec.name)

    @staticmethod
    def exec_module(module: ModuleType) -> None:
        pass


class _StandIn(ModuleType):
    def __getattr__(self, name: str) -> Any:
        inner = f"{self.__name__}.{name}"
        if name in MODULES[self.__name__]:
            return vars(self).setdefault(name, _resolve(name))
        if inner in MODULES:
            return importlib.import_module(inner)
        if name.startswith("__"):
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        raise absent.Absent(absent.absence(f"{self.__name__}.{name}", _PRIVATE))

    def __setattr__(self, name: str, value: Any) -> None:
        # ``worker_client`` and ``config`` are also modules, whose import would take their place.
        if not (isinstance(value, _StandIn) and name in MODULES[self.__name__]):
            super().__setattr__(name, value)

    def __dir__(self) -> list[str]:
        return sorted({*vars(self), *MODULES[self.__name__]})

    def __reduce__(self) -> tuple[Any, ...]:
        return import_stand_in, (self.__name__,)


class _Missing(type):
    """For a name that a library may import, or subclass, without ever using it."""

    def __call__(cls, *_: Any, **__: Any) -> NoReturn:
        name = cls.__mro__[-2].__name__
        raise absent.Absent(absent.absence(name, _ADVICE.get(name, _PRIVATE)))

    def __getattr__(cls, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        cls()


def make_module(name: str) -> ModuleType:
    module = _StandIn(name, f"Tidemill, standing in for {name}.")
    public = [each for each in MODULES[name] if not each.startswith("_")]
    vars(module).update(__spec__=_spec_of(name), __all__=public, __path__=[])
    return module


def import_stand_in(name: str) -> ModuleType:
    """For pickles, which may be loaded where the stand-in has not been installed."""
    importlib.import_module("tidemill.compat").install()
    return importlib.import_module(name)


def _spec_of(name: str) -> ModuleSpec:
    return ModuleSpec(name, Finder, origin="tidemill.compat", is_package=True)  # type: ignore[arg-type]


def _resolve(name: str) -> Any:
    if name in HOMES:
        module, _, attribute = HOMES[name].partition(":")
        return getattr(importlib.import_module(module), attribute or name)
    if name == "dask":
        return importlib.import_module(name)
    tidemill = sys.modules["tidemill"]
    return getattr(tidemill, name) if name in dir(tidemill) else _Missing(name, (), {})
