"""The commands for Home Assistant: `wyoming` and `remove-gateway`."""

from collections import Counter
from collections.abc import Sequence
from contextlib import AsyncExitStack
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from streamverify.cli import options, output, serving
from streamverify.cli.broker import BrokerOptions, add_broker_options
from streamverify.cli.resources import open_model
from streamverify.common.extras import require_extra
from streamverify.errors import StreamVerifyError
from streamverify.store import Store

if TYPE_CHECKING:
    from streamverify.mqtt.reporter import BrokerReporter
    from streamverify.service.service import Service
    from streamverify.wyoming.settings import Endpoint, ProxySettings, Room

_DEFAULT_LISTEN = "tcp://127.0.0.1:10301"
_LOOPBACK_HOSTS = ("localhost", "127.0.0.1", "::1")


@add_broker_options
def wyoming(
    *,
    stt: Annotated[str, Option(metavar="URI", help="The speech-to-text server: tcp://HOST:PORT.")],
    listen: Annotated[
        list[str] | None,
        Option(
            metavar="[SITE/ID=]URI",
            help=f"A room's gateway name and port. Repeatable (default: {_DEFAULT_LISTEN}).",
        ),
    ] = None,
    tag_speaker: Annotated[
        bool, Option("--tag-speaker", help="Put the speaker in front of the transcript.")
    ] = False,
    require_speaker: Annotated[
        bool, Option("--require-speaker", help="Give an empty transcript unless one is verified.")
    ] = False,
    unprocessed_audio: Annotated[
        bool,
        Option("--unprocessed-audio", help="Request no gain control and no noise reduction."),
    ] = False,
    stt_timeout: Annotated[
        float, Option(min=0.1, max=600, help="Seconds to wait for a transcript after the audio.")
    ] = 30.0,
    worker: Annotated[str, Option(help="Names this process's status topic.")] = "wyoming",
    policy: serving.PolicyFile = None,
    false_accept: options.FalseAccept = 0.01,
    history_days: serving.HistoryDays = 30.0,
    metrics_port: serving.MetricsPort = None,
    metrics_host: serving.MetricsHost = "127.0.0.1",
    store: options.StoreLocation = None,
    model: options.ModelName = None,
    broker: BrokerOptions,
) -> None:
    """Tell Home Assistant who gave each command, as a speech-to-text proxy.

    It uses a broker only if --broker is given.
    """
    with require_extra("wyoming", "the Wyoming proxy"):
        import streamverify.wyoming.proxy  # noqa: F401
    from streamverify.mqtt.client import run_event_loop
    from streamverify.mqtt.reporter import BrokerReporter
    from streamverify.service.policy import Policy
    from streamverify.service.requests import validate_id
    from streamverify.service.service import Service
    from streamverify.service.settings import STORE_TIMEOUT_S, ServiceSettings
    from streamverify.wyoming.settings import Endpoint, ProxySettings, Room

    settings = ProxySettings(
        upstream=Endpoint.parse(stt),
        tag_speaker=tag_speaker,
        require_speaker=require_speaker,
        unprocessed_audio=unprocessed_audio,
        upstream_timeout_s=stt_timeout,
    )
    rooms = [Room.parse(text) for text in listen or [_DEFAULT_LISTEN]]
    _validate_rooms(rooms, settings.upstream)
    mqtt_broker = broker.create_broker(carries_audio=False) if broker.url else None
    service_settings = ServiceSettings(
        worker=validate_id(worker),
        policies=serving.create_policies(policy, Policy(false_accept)),
        history_days=history_days,
    )
    for room in rooms:
        if not service_settings.policies.get_policy(room.address).identify:
            raise StreamVerifyError(
                f"{policy} sets identify = false for {room.address}, but a satellite claims no name"
            )
    if not (mqtt_broker or tag_speaker or require_speaker):
        output.print_warning(
            "without --broker, --tag-speaker or --require-speaker, only `history` shows the speaker"
        )
    loaded_model = open_model(model)
    with Store(store, timeout_s=STORE_TIMEOUT_S) as opened_store:
        service = Service(opened_store, loaded_model, service_settings)
        metrics = serving.serve_metrics(service, metrics_host, metrics_port)
        addresses = [room.address for room in rooms]
        reporter = BrokerReporter(mqtt_broker, service, addresses) if mqtt_broker else None
        if reporter and metrics:
            reporter.connection.on_online.append(metrics.connections.inc)
        speaker_count = service.profiles.snapshot.speaker_count
        output.print_text(f"Store {opened_store.location}: {speaker_count} speakers")
        run_event_loop(_run_proxies(rooms, service, settings, reporter))


@add_broker_options
def remove_gateway(
    gateway: Annotated[str, Argument(metavar="SITE/ID", help="The gateway or room.")],
    *,
    broker: BrokerOptions,
) -> None:
    """Remove a gateway's device from Home Assistant. It returns if the gateway sends audio."""
    from streamverify.mqtt import discovery
    from streamverify.mqtt.client import run_event_loop
    from streamverify.service.requests import Address

    address = Address.parse(gateway)
    run_event_loop(discovery.remove_gateway(broker.create_broker(carries_audio=False), address))
    output.print_text(f"Removed {address} from Home Assistant.")


def _validate_rooms(rooms: Sequence[Room], upstream: Endpoint) -> None:
    counts = Counter(str(value) for room in rooms for value in (room.address, room.endpoint))
    if repeated := [value for value, count in counts.items() if count > 1]:
        raise StreamVerifyError(f"each --listen needs its own gateway and port: {repeated[0]}")
    for endpoint in (room.endpoint for room in rooms):
        is_local = upstream.host in _LOOPBACK_HOSTS and endpoint.host in (
            *_LOOPBACK_HOSTS,
            "0.0.0.0",
            "::",
        )
        if endpoint.port == upstream.port and (is_local or endpoint.host == upstream.host):
            raise StreamVerifyError(f"--stt {upstream} is this proxy's own --listen {endpoint}")
        if endpoint.host not in _LOOPBACK_HOSTS:
            output.print_warning(
                f"Wyoming has no authentication: allow only Home Assistant to reach {endpoint}"
            )


async def _run_proxies(
    rooms: Sequence[Room],
    service: Service,
    settings: ProxySettings,
    reporter: BrokerReporter | None,
) -> None:
    from streamverify.mqtt.client import run_until_first_done
    from streamverify.wyoming.proxy import RoomProxy
    from streamverify.wyoming.upstream import Upstream

    upstream = Upstream(settings.upstream)
    # They stop in reverse order, so that the last decisions are still published.
    async with AsyncExitStack() as stack:
        if reporter:
            await stack.enter_async_context(reporter)
        await stack.enter_async_context(service)
        for room in rooms:
            await stack.enter_async_context(RoomProxy(room, service, upstream, settings, reporter))
            output.print_text(f"Serving {room.address} on {room.endpoint}")
        await run_until_first_done(serving.wait_for_stop_signal(), service.wait_for_failure())
