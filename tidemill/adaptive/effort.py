"""How long the work that a cluster is at has taken so far, and how much of it one pool has done."""


class Effort:
    """It starts again whenever the cluster has had no work."""

    def __init__(self) -> None:
        self.seconds = self.worker_seconds = 0.0
        # From when the pool first worked until it last did, breaks and all.
        self.busy_seconds = 0.0
        self._began: float | None = None
        self._last: tuple[float, float] | None = None  # When it was told, and the workers at work.

    def note(self, has_work: bool, workers: float, now: float) -> None:
        if self._last is not None:
            then, busy = self._last
            self.seconds += now - then
            self.worker_seconds += busy * (now - then)
        if workers:
            self._began = now if self._began is None else self._began
            self.busy_seconds = now - self._began
        self._last = (now, workers) if has_work else None
        if not has_work:
            self.seconds = self.worker_seconds = 0.0
