"""The client's only way up to the dask adapter, which is loaded when the user has loaded dask."""

import sys
from collections.abc import Callable
from typing import Any

from tidemill.model.arguments import warn
from tidemill.model.extras import require
from tidemill.runtime.imports import when_imported
from tidemill.runtime.patches import MissingPatchTarget

annotations: Callable[[], dict[str, Any]] = dict  # Those of ``dask.annotate``, once dask is loaded.


def dask_adapter() -> Any:
    require("dask", "dask", "Computing a dask collection")
    from tidemill.integrations.dask import computing, default  # noqa: F401 - It patches dask.

    return computing


def follow_default_client() -> None:
    """Have dask compute on the default client while there is one, and on its own otherwise."""
    when_imported("dask", _update_dask)


def _update_dask() -> None:
    global annotations
    try:
        from tidemill.integrations.dask import default
    except ImportError as error:  # Neither a client nor the user's ``import dask`` may fail.
        warn(f"Collections will not run on Tidemill: this dask is too old ({error}). Upgrade it.")
    except MissingPatchTarget as error:
        warn(f"Collections will not run on Tidemill: {error}")
    else:
        annotations = getattr(sys.modules["dask"], "get_annotations", dict)
        default.update()
