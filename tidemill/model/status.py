"""Where a cluster, scheduler or worker is in its life."""

import enum


class Status(enum.Enum):
    created = "created"
    starting = "starting"
    running = "running"
    closing = "closing"
    closed = "closed"
    failed = "failed"
