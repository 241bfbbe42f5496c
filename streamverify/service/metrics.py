"""Prometheus metrics and the health check, as a WSGI application.

No label names a speaker or a gateway.
"""

import json
from collections.abc import Iterable
from typing import Any

import prometheus_client as prometheus

from streamverify.events import Decision, Error, Gap, Lapse
from streamverify.service.requests import Reply
from streamverify.service.service import Service


class Metrics:
    def __init__(self, service: Service) -> None:
        self._service = service
        self.registry = registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=registry)
        prometheus.PlatformCollector(registry=registry)
        prometheus.GCCollector(registry=registry)
        options: dict[str, Any] = {"namespace": "streamverify", "registry": registry}
        streams = prometheus.Gauge("streams", "Streams being scored", **options)
        streams.set_function(lambda: service.stream_count)
        speakers = prometheus.Gauge("speakers", "Speakers with a usable profile", **options)
        speakers.set_function(lambda: service.profiles.snapshot.speaker_count)
        self._up = prometheus.Gauge("up", "Whether a component works", ["component"], **options)
        self.messages = prometheus.Counter("messages", "Messages received", **options)
        self.connections = prometheus.Counter("connections", "Connections to the broker", **options)
        self._lost = prometheus.Counter("lost_audio_seconds", "Audio lost in transit", **options)
        self._events = prometheus.Counter("events", "Events", ["event", "reason"], **options)
        self._verdicts = prometheus.Counter("verdicts", "Decisions", ["verdict"], **options)
        for verdict in ("accept", "reject", "undecided"):
            self._verdicts.labels(verdict)
        self._lag = prometheus.Histogram("lag_seconds", "From audio to its event", **options)
        self._metrics_app = prometheus.make_wsgi_app(registry)
        service.observers.append(self._count_reply)

    def handle_request(self, environ: dict[str, Any], start_response: Any) -> Iterable[bytes]:
        """Serve the health check at /health, and the metrics at every other path."""
        health = {name: check() for name, check in self._service.health_checks.items()}
        if environ["PATH_INFO"] == "/health":
            status = "200 OK" if all(health.values()) else "503 Service Unavailable"
            start_response(status, [("Content-Type", "application/json")])
            return [json.dumps(health).encode()]
        for name, is_up in health.items():
            self._up.labels(name).set(is_up)
        body: Iterable[bytes] = self._metrics_app(environ, start_response)
        return body

    def _count_reply(self, reply: Reply) -> None:
        event = reply.event
        reason = event.reason if isinstance(event, Decision | Lapse | Error) else ""
        self._events.labels("renewal" if reply.is_renewal else event.event, reason).inc()
        self._lag.observe(self._service.clock() - reply.received_at)
        if isinstance(event, Decision) and not reply.is_renewal:
            self._verdicts.labels(event.verdict).inc()
        elif isinstance(event, Gap):
            self._lost.inc(event.lost_s)
