"""Acting when the user imports a library, so that Tidemill never has to import it first."""

import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from tidemill.runtime.patches import Patch

_waiting: dict[str, list[Callable[[], object]]] = {}


def when_imported(name: str, action: Callable[[], object]) -> None:
    """Call ``action`` once, as soon as the module has been imported, which may be now."""
    if sys.modules.get(name) is not None:
        action()
        return
    if action not in _waiting.setdefault(name, []):
        _waiting[name].append(action)
    if _Finder not in sys.meta_path:
        Patch("sys:meta_path").current.insert(0, _Finder)


class _Finder:
    """Finds nothing itself, but wraps the loader that the other finders give."""

    @classmethod
    def find_spec(cls, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in _waiting:
            return None
        for finder in sys.meta_path[sys.meta_path.index(cls) + 1 :]:
            if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path, target)):
                if spec.loader is not None:
                    spec.loader = _Loader(spec.loader)  # type: ignore[assignment]
                return spec
        return None


class _Loader:
    def __init__(self, real: Any) -> None:
        self._real = real

    def __getattr__(self, name: str) -> Any:
        return getattr(self._real, name)

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__ is not None
        module.__loader__ = module.__spec__.loader = self._real
        self._real.exec_module(module)
        actions = _waiting.get(name := module.__spec__.name, [])
        while actions:
            actions[0]()  # If it fails, so does the import, and the next attempt meets it again.
            del actions[0]
        _waiting.pop(name, None)
