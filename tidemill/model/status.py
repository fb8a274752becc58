"""Where a cluster, scheduler or worker is in its life."""

import enum


class Status(enum.Enum):
    """Where a cluster, scheduler or worker is in its life.

    It goes from ``created`` through ``starting``, ``running`` and ``closing`` to ``closed``. If
    it could not start, it ends as ``failed``. The ``status`` of a client or of a future is a
    plain string instead. The other members are dask's, and nothing here takes them.

    Examples
    --------
    >>> client.cluster.status is Status.running
    True
    """

    created = "created"
    starting = "starting"
    running = "running"
    closing = "closing"
    closed = "closed"
    failed = "failed"
    closing_gracefully = "closing_gracefully"
    dont_reply = "dont_reply"
    init = "init"
    paused = "paused"
    stopped = "stopped"
    stopping = "stopping"
    undefined = "undefined"
