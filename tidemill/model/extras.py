"""Libraries that only some features need."""

import importlib
from typing import Any


def require(module: str, extra: str, purpose: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"{purpose} needs {module.partition('.')[0]} ({error}). "
            f"In Tidemill's folder, run: pip install '.[{extra}]'"
        ) from None
