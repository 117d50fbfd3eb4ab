"""A worker's HTTP routes and metrics. The noised metrics come from the learner alone."""

from collections.abc import Iterator

from aiohttp import web
from prometheus_client import Metric
from prometheus_client.registry import Collector

from streamdp.http.metrics import counter, gauge, source_metrics
from streamdp.http.responses import error_response, json_response
from streamdp.http.routes import monitoring_routes
from streamdp.workers.status import WorkerStatus


class WorkerCollector(Collector):
    def __init__(self, status: WorkerStatus) -> None:
        self._status = status

    def collect(self) -> Iterator[Metric]:
        status = self._status
        yield from source_metrics(status.health)
        text = "Records that wait in the open batch."
        yield gauge("waiting_records", text, status.waiting_records)
        yield counter("worker_records", "Slots in the sums that were sent.", status.records)
        yield counter("worker_sums", "Noisy sums sent to the learner.", status.sums)
        yield counter(
            "worker_assignments", "Shares of the partitions taken up.", status.assignments
        )
        yield gauge("worker_partitions", "Partitions held now.", status.partitions)
        yield gauge("worker_paused", "1 while the learner's answer is overdue.", status.paused)
        text = "Time spent waiting for a newer model."
        yield counter("worker_waiting_seconds", text, status.waited_seconds)


def worker_routes(status: WorkerStatus) -> list[web.RouteDef]:
    async def ready(request: web.Request) -> web.Response:
        if status.assignments and status.health.up:
            return json_response({"ready": True})
        reason = status.health.reason or "the worker has not joined its group yet"
        return error_response(503, reason)

    routes = monitoring_routes(WorkerCollector(status), status.clock, lambda: status.alive_at)
    return [*routes, web.get("/readyz", ready)]
