"""How configuration mistakes are reported."""

from tidemill.config.text import printable


class ConfigError(ValueError):
    """A configuration file or value cannot be used. The message is one line."""

    def __init__(self, message: str) -> None:
        super().__init__(printable(message))


class ConfigWarning(UserWarning):
    """A key has no effect as it is written, which is probably not what its author meant."""

    def __init__(self, message: str) -> None:
        super().__init__(printable(message))
