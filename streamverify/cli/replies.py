"""Showing what the MQTT service publishes."""

from collections.abc import Sequence
from contextlib import nullcontext

from rich.text import Text

from streamverify.cli import output
from streamverify.common.names import sanitize_text
from streamverify.dashboard import lines
from streamverify.dashboard.fleet import FleetDashboard
from streamverify.dashboard.screen import show_dashboard
from streamverify.events import REASONS, Decision, Score
from streamverify.mqtt.broker import Broker
from streamverify.mqtt.client import Connection, stay_connected
from streamverify.mqtt.replies import ReceivedReply, decode_replies
from streamverify.mqtt.topics import Message, format_operator_topic, format_status_topic


def print_reply(reply: ReceivedReply, as_json: bool) -> None:
    event = reply.event
    if as_json:
        output.print_json(reply.values)
    elif not reply.is_renewal:
        text = lines.format_event(event)
        if isinstance(event, Decision) and not event.log_bf:  # the policy withholds the score
            reason = sanitize_text(REASONS.get(event.reason, event.reason))
            text = Text.assemble(
                f"{event.time_s:7.2f} s  ", lines.format_summary(event), f": {reason}"
            )
        output.print_text(Text.assemble((sanitize_text(f"{reply.address} "), "dim"), text))


async def watch_fleet(broker: Broker, sites: Sequence[str], as_json: bool) -> None:
    fleet, is_drawn = FleetDashboard(broker.url), output.should_draw_dashboard(as_json)
    status_prefix = format_status_topic("")
    filters = [*map(format_operator_topic, sites or ["+"]), format_status_topic("+")]

    def handle_message(message: Message) -> None:
        if message.topic.startswith(status_prefix):
            worker = message.topic.removeprefix(status_prefix)
            fleet.set_worker_status(worker, message.payload)
            if not is_drawn and message.payload == b"offline":
                output.print_warning(f"worker {worker} is offline")
            return
        for reply in decode_replies(message):
            fleet.add_reply(reply)
            if not is_drawn and (as_json or not isinstance(reply.event, Score)):
                print_reply(reply, as_json)

    async def use_connection(connection: Connection) -> None:
        connection.on_message = handle_message
        await connection.subscribe(filters)
        connection.is_established = True
        fleet.set_connected(True)
        if not is_drawn:
            output.print_status(f"Watching {broker.url}")
        try:
            await connection.wait_until_lost()
        finally:
            fleet.set_connected(False)

    async with show_dashboard(output.stdout, fleet) if is_drawn else nullcontext():
        await stay_connected(broker, use_connection)
