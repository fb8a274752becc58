"""Everything that knows dask's internals.

``Adaptive`` is Tidemill's scaling policy for a Dask cluster: ``cluster.adapt(Adaptive=Adaptive)``.
It alone needs ``distributed``. The other modules run dask's collections on a Tidemill client.
"""

from typing import TYPE_CHECKING, Any

from tidemill.model.extras import require

if TYPE_CHECKING:
    from tidemill.integrations.dask.adaptive import Adaptive

__all__ = ["Adaptive"]


def __getattr__(name: str) -> Any:
    if name != "Adaptive":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    require("distributed", "dask", "tidemill.integrations.dask.Adaptive")
    from tidemill.integrations.dask.adaptive import Adaptive

    return Adaptive
