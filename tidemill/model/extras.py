"""Libraries that only some features need."""

import importlib
from typing import Any


def require(module: str, extra: str, purpose: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise missing(f"{module.partition('.')[0]} ({error})", extra, purpose) from None


def missing(library: str, extra: str, purpose: str) -> ImportError:
    return ImportError(
        f"{purpose} needs {library}. In Tidemill's folder, run: pip install '.[{extra}]'"
    )
