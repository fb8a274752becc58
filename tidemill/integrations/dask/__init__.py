"""Tidemill's scaling policy for a Dask cluster: ``cluster.adapt(Adaptive=Adaptive, ...)``."""

from tidemill.model.extras import require

require("distributed", "dask", "tidemill.integrations.dask")

from tidemill.integrations.dask.adaptive import Adaptive  # noqa: E402

__all__ = ["Adaptive"]
