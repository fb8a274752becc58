"""Registers joblib's back end "tidemill". Imported as soon as both Tidemill and joblib are."""

from typing import Any

import joblib


def _new_backend(**options: Any) -> Any:
    from tidemill.integrations.joblib.backend import TidemillBackend  # Most workers never need it.

    return TidemillBackend(**options)


joblib.register_parallel_backend("tidemill", _new_backend)
