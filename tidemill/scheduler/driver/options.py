"""Tasks' options, from the form in which clients send them."""

import functools
from typing import Any

from tidemill.protocol.messages import UNKNOWN, Lineage
from tidemill.scheduler.core.entities import ANYWHERE, Constraint, Options


@functools.lru_cache(maxsize=1024)
def options_from(fields: tuple[Any, ...], lineage: Lineage = UNKNOWN) -> Options:
    """Tasks with equal options share one object."""
    if not fields:
        return Options(lineage=lineage)
    priority, retries, is_program, *where = fields
    constraint = Constraint(*where)
    return Options(
        priority, retries, ANYWHERE if constraint == ANYWHERE else constraint, is_program, lineage
    )
