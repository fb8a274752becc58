"""Parsl's apps on a Tidemill cluster: ``Config(executors=[TidemillExecutor()])``."""

from tidemill.model.extras import require

require("parsl", "parsl", "tidemill.integrations.parsl")

from tidemill.integrations.parsl.executor import TidemillExecutor  # noqa: E402

__all__ = ["TidemillExecutor"]
