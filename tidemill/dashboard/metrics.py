"""The cluster's figures in Prometheus's formats."""

from collections.abc import Iterator
from typing import Any

from tidemill.model.extras import require


def exposition(page: dict[str, Any], status: dict[str, Any], accept: str) -> tuple[bytes, str]:
    """The body and its content type."""
    library = require("prometheus_client", "metrics", "/metrics")
    registry = library.CollectorRegistry(auto_describe=False)
    registry.register(_Collector(page, status))
    encode, content_type = library.exposition.choose_encoder(accept)
    return encode(registry), content_type


class _Collector:
    def __init__(self, page: dict[str, Any], status: dict[str, Any]) -> None:
        self._page = page
        self._status = status

    def collect(self) -> Iterator[Any]:
        from prometheus_client.core import CounterMetricFamily as Counter
        from prometheus_client.core import GaugeMetricFamily as Gauge

        page, now, tasks = self._page, self._page["now"], self._status["tasks"]
        usage = [worker["metrics"] for worker in self._status["workers"]]
        workers = {state: now[state] for state in ("wanted", "requested", "running")}
        states = {state: tasks[state] for state in ("queued", "processing")}
        states["waiting"] = now["unfinished"] - sum(states.values())
        costs = {pool["name"]: pool["cost"] for pool in page["pools"] if pool["cost"] is not None}
        for name, text, label, values in (
            ("workers", "Workers", "state", workers),
            ("tasks", "Unfinished tasks", "state", states),
            ("cost", "Core-hours times the pool's price", "pool", costs),
        ):
            family = Gauge(f"tidemill_{name}", text, labels=[label])
            for key, value in values.items():
                family.add_metric([key], value)
            yield family
        for name, text, value in (
            ("workers_cpu_cores", "Cores in use", sum(each["cpu"] for each in usage) / 100),
            ("workers_memory_bytes", "Memory in use", sum(each["memory"] for each in usage)),
            ("used_core_seconds", "Core time spent in tasks", now["used"]),
            ("held_core_seconds", "Core time that jobs have held", now["held"]),
        ):
            yield Gauge(f"tidemill_{name}", text, value)
        for name, text, value in (
            ("tasks_finished", "Tasks that gave a result", now["finished"]),
            ("tasks_failed", "Tasks that failed, or whose input did", page["failed"]),
            ("scaling_decisions", "Changes to the plan", page["decision_count"]),
        ):
            yield Counter(f"tidemill_{name}", text, value)
