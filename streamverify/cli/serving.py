"""What the commands that run the service have in common."""

import signal
import threading
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from streamverify.errors import StreamVerifyError

if TYPE_CHECKING:
    from streamverify.service.metrics import Metrics
    from streamverify.service.policy import Policies, Policy
    from streamverify.service.service import Service

PolicyFile = Annotated[
    Path | None,
    Option("--policy", help="A TOML file that overrides these options for some gateways."),
]
HistoryDays = Annotated[
    float, Option("--history-days", min=0, help="Keep decisions this long; 0 records none.")
]
MetricsPort = Annotated[
    int | None,
    Option("--metrics-port", min=1, max=65535, help="Serve Prometheus metrics and /health."),
]
MetricsHost = Annotated[str, Option("--metrics-host", help="The address for --metrics-port.")]


def create_policies(path: Path | None, default: Policy) -> Policies:
    from streamverify.service.policy import Policies, load_policies

    return load_policies(path, default) if path else Policies(default)


def serve_metrics(service: Service, host: str, port: int | None) -> Metrics | None:
    """Serve metrics and the health check from a daemon thread, if `port` is given."""
    import socket
    from wsgiref.simple_server import WSGIRequestHandler, make_server

    from prometheus_client.exposition import ThreadingWSGIServer

    from streamverify.service.metrics import Metrics

    if port is None:
        return None

    class Server(ThreadingWSGIServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

    class Handler(WSGIRequestHandler):
        timeout = 10

        def log_message(self, format: str, *arguments: object) -> None:
            """Do not log each request."""

    metrics = Metrics(service)
    try:
        server = make_server(host, port, metrics.handle_request, Server, Handler)
    except OSError as error:
        raise StreamVerifyError(f"cannot serve metrics on {host}:{port}: {error}") from error
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return metrics


async def wait_for_stop_signal() -> None:
    import asyncio

    loop, is_signalled = asyncio.get_running_loop(), asyncio.Event()

    def handle_signal(*_: object) -> None:
        if not loop.is_closed():
            loop.call_soon_threadsafe(is_signalled.set)

    for number in (signal.SIGINT, signal.SIGTERM):  # Windows lacks loop.add_signal_handler
        signal.signal(number, handle_signal)
    await is_signalled.wait()
