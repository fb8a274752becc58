"""Measuring the CPU and memory that a worker's process uses."""

import time


class UsageMeter:
    def __init__(self, pid: int) -> None:
        import psutil  # Not before the first measurement, which is well after the start.

        self._gone = psutil.Error
        try:
            self._process: psutil.Process | None = psutil.Process(pid)
        except psutil.Error:
            self._process = None
        self._last = (0.0, 0.0)
        self.read()

    def read(self) -> tuple[float, int]:
        """Cores in use since the last reading, and resident bytes."""
        if self._process is None:
            return 0.0, 0
        try:
            seconds, memory = sum(self._process.cpu_times()[:4]), self._process.memory_info().rss
        except self._gone:
            return 0.0, 0
        now, (then, earlier) = time.monotonic(), self._last
        self._last = (now, seconds)
        return (seconds - earlier) / max(now - then, 1e-3), memory
