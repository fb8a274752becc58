"""Which loggers the user has made more talkative than Python's default."""

import logging
import sys

from tidemill.client.provenance.provenance import is_installed


def chosen_levels() -> dict[str, int]:
    loggers = {"": logging.root, **logging.root.manager.loggerDict}
    return {
        name: logger.level
        for name, logger in loggers.items()
        if isinstance(logger, logging.Logger)
        and logging.NOTSET < logger.level < logging.WARNING
        and logger.hasHandlers()
        and not _is_a_librarys(name.partition(".")[0])
    }


def _is_a_librarys(package: str) -> bool:
    module = None if package == "__main__" else sys.modules.get(package)
    return package == "tidemill" or (module is not None and is_installed(module))
