"""Publishing the service's replies: to gateways, to the operator and to Home Assistant."""

import asyncio
import json
import math
from collections import defaultdict
from typing import NoReturn

from streamverify.events import Score
from streamverify.mqtt.discovery import Discovery
from streamverify.mqtt.homeassistant import BIRTH_TOPIC, CONFIG_FILTER
from streamverify.mqtt.replies import convert_reply_to_dict, encode_reply
from streamverify.mqtt.topics import Message, format_operator_topic
from streamverify.mqtt.worker import WorkerConnection
from streamverify.service.requests import MAX_AUDIO_AGE_S, Reply
from streamverify.service.service import Service

_OPERATOR_BATCH_S = 0.05  # one message per site carries many replies, which is much cheaper
_TICK_S = 0.5


class ReplyPublisher:
    def __init__(
        self, connection: WorkerConnection, service: Service, home_assistant: bool = False
    ) -> None:
        self._connection, self._service = connection, service
        self._operator_replies: defaultdict[str, list[Reply]] = defaultdict(list)  # by site
        self.discovery: Discovery | None = None
        service.observers.append(self._queue_for_operator)
        service.health_checks["broker"] = lambda: connection.is_online
        if home_assistant:
            discovery = Discovery(connection.worker, self._publish_discovery_message, service.clock)
            connection.subscribe([BIRTH_TOPIC], discovery.handle_birth)
            connection.subscribe([CONFIG_FILTER], discovery.handle_config)
            connection.on_online.append(discovery.announce_all)
            self.discovery = discovery

    def publish_reply(self, reply: Reply) -> None:
        """The sink for a gateway's requests."""
        if self.discovery:
            self.discovery.handle_reply(reply)
        # An accept that outlasted a disconnection is no longer true.
        expires_at = reply.received_at + MAX_AUDIO_AGE_S if reply.valid_for_s else math.inf
        message = encode_reply(reply, self._connection.worker, self._service.clock())
        self._connection.publish(message, expires_at)

    async def run(self) -> NoReturn:
        while True:
            await asyncio.sleep(_TICK_S)
            if self.discovery:
                self.discovery.process_timeouts(self._service.addresses)

    def flush_operator_replies(self) -> None:
        batches, self._operator_replies = self._operator_replies, defaultdict(list)
        now, worker = self._service.clock(), self._connection.worker
        for site, replies in batches.items():
            lines = [
                json.dumps(
                    convert_reply_to_dict(reply, worker, now) | {"claimed_name": reply.request.name}
                )
                for reply in replies
            ]
            qos = 0 if all(isinstance(reply.event, Score) for reply in replies) else 1
            message = Message(format_operator_topic(site), "\n".join(lines).encode(), qos)
            self._connection.publish(message, now + MAX_AUDIO_AGE_S)

    def _queue_for_operator(self, reply: Reply) -> None:
        if not self._operator_replies:
            asyncio.get_running_loop().call_later(_OPERATOR_BATCH_S, self.flush_operator_replies)
        self._operator_replies[reply.request.address.site].append(reply)

    def _publish_discovery_message(self, message: Message, expires_at: float) -> None:
        if not self._connection.is_standby:  # it would overwrite the active worker's states
            self._connection.publish(message, expires_at)
