"""Read and change Tidemill's settings. See "Settings" in the reference."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tidemill.config.overrides import Override as set
    from tidemill.config.settings import get

__all__ = ["get", "set"]


def __getattr__(name: str) -> Any:
    """Imported on first use, since workers need only this package's units."""
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from tidemill.config import overrides, settings

    return settings.get if name == "get" else overrides.Override
