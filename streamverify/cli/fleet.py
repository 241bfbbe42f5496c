"""`serve`, `publish` and `dashboard`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from streamverify.cli import options, output, serving
from streamverify.cli.broker import BrokerOptions, add_broker_options
from streamverify.cli.exit_codes import exit_with_verdict
from streamverify.cli.resources import open_model
from streamverify.errors import StreamVerifyError
from streamverify.store import Store

Sites = Annotated[list[str] | None, Option("--site", help="Only this site. Repeatable.")]


@add_broker_options
def serve(
    *,
    sites: Sites = None,
    share: Annotated[
        str | None,
        Option(metavar="GROUP", help="Share all sites' clips among this group's workers."),
    ] = None,
    worker: Annotated[
        str | None,
        Option(help="Names this process's status topic (default: its first site, or main)."),
    ] = None,
    hermes: Annotated[bool, Option("--hermes", help="Serve Rhasspy satellites too.")] = False,
    home_assistant: Annotated[
        bool, Option("--home-assistant", help="Announce gateways by MQTT discovery.")
    ] = False,
    policy: serving.PolicyFile = None,
    false_accept: options.FalseAccept = 0.01,
    adapt: Annotated[
        list[str] | None,
        Option(metavar="SITE/ID", help="Adapt to this gateway's speech. Repeatable."),
    ] = None,
    identify: Annotated[bool, Option(help="Answer requests that claim no name.")] = True,
    scores: Annotated[bool, Option(help="Send scores and candidates to gateways.")] = False,
    score_rate: Annotated[float, Option(min=0.1, help="Scores per second for each stream.")] = 4.0,
    max_streams: Annotated[int, Option(min=1, help="Refuse streams beyond this many.")] = 1_000,
    max_tries: Annotated[int, Option(min=1, help="Failed claims before backing off.")] = 5,
    backoff: Annotated[float, Option(min=0, help="The first wait in seconds; it doubles.")] = 30.0,
    history_days: serving.HistoryDays = 30.0,
    metrics_port: serving.MetricsPort = None,
    metrics_host: serving.MetricsHost = "127.0.0.1",
    store: options.StoreLocation = None,
    model: options.ModelName = None,
    feature_mapping: options.FeatureMapping = False,
    broker: BrokerOptions,
) -> None:
    """Tell MQTT gateways who is speaking."""
    from streamverify.mqtt.client import run_event_loop
    from streamverify.mqtt.server import MqttServer, MqttSettings
    from streamverify.service.policy import Policy, PolicyRule
    from streamverify.service.requests import Address, validate_id
    from streamverify.service.service import Service
    from streamverify.service.settings import STORE_TIMEOUT_S, ServiceSettings

    mqtt_broker = broker.create_broker()
    mqtt_settings = MqttSettings(
        sites=list(dict.fromkeys(map(validate_id, sites or ()))),
        share_group=share and validate_id(share),
        hermes=hermes,
        home_assistant=home_assistant,
    )
    policies = serving.create_policies(policy, Policy(false_accept, identify, scores))
    adapt_rules = [PolicyRule(str(Address.parse(text)), {"adapt": True}) for text in adapt or ()]
    settings = ServiceSettings(
        worker=validate_id(worker or (sites or ["main"])[0]),
        policies=replace(policies, rules=[*adapt_rules, *policies.rules]),
        scores_per_second=score_rate,
        max_streams=max_streams,
        max_tries=max_tries,
        backoff_s=backoff,
        history_days=history_days,
    )
    if not (mqtt_broker.is_loopback or mqtt_broker.username or mqtt_broker.cert_file):
        output.print_warning("without a login and an ACL, any client can forge an accept")
    loaded_model = open_model(model, feature_mapping)
    with Store(store, timeout_s=STORE_TIMEOUT_S) as opened_store:
        service = Service(opened_store, loaded_model, settings)
        metrics = serving.serve_metrics(service, metrics_host, metrics_port)
        speaker_count = service.profiles.snapshot.speaker_count
        output.print_text(f"Store {opened_store.location}: {speaker_count} speakers")
        server = MqttServer(mqtt_broker, service, mqtt_settings, metrics)
        run_event_loop(server.run(serving.wait_for_stop_signal()))


@add_broker_options
def publish(
    file: Annotated[Path | None, Argument(help="A recording, or - (default: microphone).")] = None,
    *,
    gateway: Annotated[str, Option(metavar="SITE/ID", help="Who to publish as.")] = "home/desk",
    name: Annotated[
        str | None, Option(help="Claim to be this speaker (default: identify).")
    ] = None,
    continuous: Annotated[bool, Option("--continuous", help="Go on after a decision.")] = False,
    mu_law: Annotated[bool, Option("--mu-law", help="Send 8-bit mu-law, not PCM16.")] = False,
    realtime: Annotated[bool, Option(help="Send a file in real time.")] = True,
    rate: options.RawRate = None,
    encoding: options.RawEncoding = None,
    channel: options.Channel = None,
    device: options.Device = None,
    json: options.Json = False,
    broker: BrokerOptions,
) -> None:
    """Be a gateway: stream audio to the service and show its replies. Exits as verify does."""
    from streamverify.cli.inputs import open_source
    from streamverify.cli.replies import print_reply
    from streamverify.common.names import validate_name
    from streamverify.mqtt import wire
    from streamverify.mqtt.client import run_event_loop
    from streamverify.mqtt.gateway import GatewayClient
    from streamverify.service.requests import Address

    mqtt_broker = broker.create_broker()
    client = GatewayClient(
        Address.parse(gateway),
        lambda reply: print_reply(reply, json),
        name=None if name is None else validate_name(name),  # an empty name must not identify
        is_continuous=continuous,
        encoding=wire.MU_LAW if mu_law else wire.PCM16,
    )
    source = open_source(file, device, rate, realtime, channel=channel, encoding=encoding)
    run_event_loop(client.run(mqtt_broker, source))
    if client.error and (client.decision is None or client.decision.reason == "refused"):
        raise StreamVerifyError(client.error.message)
    if client.decision is not None and not continuous:
        if client.decision.reason == "refused":  # errors travel at QoS 0, and can be lost
            raise StreamVerifyError("the service refused the attempt")
        exit_with_verdict(client.decision)


@add_broker_options
def dashboard(*, sites: Sites = None, json: options.Json = False, broker: BrokerOptions) -> None:
    """Watch a fleet live: its workers, and each gateway's last decision, score, loss and lag."""
    from streamverify.cli.replies import watch_fleet
    from streamverify.mqtt.client import run_event_loop
    from streamverify.service.requests import validate_id

    mqtt_broker = broker.create_broker(carries_audio=False)
    run_event_loop(watch_fleet(mqtt_broker, [validate_id(site) for site in sites or ()], json))
