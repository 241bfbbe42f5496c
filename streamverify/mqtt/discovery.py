"""Keeping Home Assistant's devices and their states current.

The broker's retained configs are the list of gateways. A worker reads them back, so it resumes
its gateways after a restart, and forgets one whose config was deleted.
"""

import asyncio
import logging
import math
from collections import deque
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from itertools import islice

from streamverify.events import Decision, Lapse, Turn
from streamverify.mqtt import homeassistant
from streamverify.mqtt.broker import Broker, BrokerError
from streamverify.mqtt.client import connect
from streamverify.mqtt.topics import Message, format_status_topic
from streamverify.service.requests import MAX_AUDIO_AGE_S, VALID_FOR_S, Address, Reply, is_accept
from streamverify.service.settings import MAX_GATEWAYS

_log = logging.getLogger(__name__)
_REPEAT_INTERVAL_S = 20.0
# Home Assistant subscribes some time after it reads a new config, and does not report when.
# Until then a state is repeated. An event would trigger automations twice, so it is delayed.
_STATE_REPEAT_DURATION_S, _EVENT_DELAY_S = 6.0, 3.0
_MAX_DELAYED_EVENTS = 16
_MIN_TAKEOVER_INTERVAL_S = 60.0  # workers that share clips alternate on one gateway
_MAX_REFRESHES_PER_TICK = 300  # Mosquitto queues 1,000 messages per client, and drops the rest
_RETAINED_TIMEOUT_S = 2.0


@dataclass(slots=True)
class _Device:
    address: Address
    is_owned: bool = True  # its config names this worker
    needs_config: bool = True
    created_at: float = -math.inf  # if this worker was the first to announce it
    config_sent_at: float = -math.inf
    state_sent_at: float = -math.inf
    speaker: str | None = None
    speaker_expires_at: float = 0.0
    turn: Turn | None = None
    turn_expires_at: float = 0.0
    delayed_events: deque[Message] = field(
        default_factory=lambda: deque(maxlen=_MAX_DELAYED_EVENTS)
    )


class Discovery:
    def __init__(
        self, worker: str, publish: Callable[[Message, float], None], clock: Callable[[], float]
    ) -> None:
        """`publish` receives a message and the time after which it must not be sent."""
        self._worker, self._publish, self._clock = worker, publish, clock
        self._devices: dict[str, _Device] = {}  # by config topic
        self._active_addresses: set[Address] = set()
        self._has_logged_limit = False

    def announce_gateway(self, address: Address) -> None:
        self._claim_device(address)

    def announce_all(self) -> None:
        """For a Home Assistant or a broker that has just started."""
        for device in self._devices.values():
            device.needs_config = device.is_owned
        self._refresh_devices()

    def handle_birth(self, message: Message, _received_at: float) -> None:
        if message.payload == b"online":
            self.announce_all()

    def handle_config(self, message: Message, _received_at: float) -> None:
        if not message.payload:
            if (device := self._devices.pop(message.topic, None)) and device.is_owned:
                _log.info("The gateway %s was removed from Home Assistant", device.address)
                self._publish(homeassistant.create_state_removal(device.address), self._expiry)
        elif announcement := homeassistant.parse_config_message(message):
            device = self._devices.get(message.topic) or self._add_device(announcement.address)
            if device:
                device.is_owned = announcement.status_topic == format_status_topic(self._worker)

    def handle_reply(self, reply: Reply) -> None:
        event, now = reply.event, self._clock()
        if not isinstance(event, Decision | Lapse | Turn):
            return
        if not (device := self._claim_device(reply.request.address)):
            return
        if isinstance(event, Turn):
            device.turn, device.turn_expires_at = event, now + VALID_FOR_S
            self._send_state(device)
            return
        device.speaker = event.speaker if is_accept(event) else None
        device.speaker_expires_at = now + reply.valid_for_s
        if isinstance(event, Decision) and not reply.is_renewal:
            device.turn = None  # it was an earlier speaker's
        self._send_state(device)
        if not reply.is_renewal:
            device.delayed_events.append(homeassistant.create_event_message(device.address, event))
            self._send_events(device)

    def set_speaker(self, address: Address, speaker: str | None, turn: Turn | None) -> None:
        """Replace both sensors' states, and restart their validity."""
        if device := self._claim_device(address):
            device.speaker, device.turn = speaker, turn
            device.speaker_expires_at = device.turn_expires_at = self._clock() + VALID_FOR_S
            self._send_state(device)

    def process_timeouts(self, active_addresses: Collection[Address]) -> None:
        """Call this about twice per second."""
        # Only newly active ones: a gateway that was just removed may still count as active.
        for address in set(active_addresses) - self._active_addresses:
            self._claim_device(address)
        self._active_addresses = set(active_addresses)
        now = self._clock()
        for device in self._devices.values():
            has_name = device.speaker or device.turn
            is_new = now - device.created_at < _STATE_REPEAT_DURATION_S
            if self._remove_expired_names(device) or (has_name and is_new):
                self._send_state(device)
            self._send_events(device)
        self._refresh_devices()

    @property
    def _expiry(self) -> float:
        return self._clock() + MAX_AUDIO_AGE_S

    def _add_device(self, address: Address) -> _Device | None:
        if len(self._devices) < MAX_GATEWAYS:
            self._has_logged_limit = False
            device = self._devices[homeassistant.format_config_topic(address)] = _Device(address)
            return device
        if not self._has_logged_limit:
            self._has_logged_limit = True
            _log.warning(
                "Home Assistant has %d gateways, the limit: %s and any further ones are not "
                "announced until one is removed",
                MAX_GATEWAYS,
                address,
            )
        return None

    def _claim_device(self, address: Address) -> _Device | None:
        """Return the gateway's device, announced as this worker's if it is new or another's."""
        now, device = self._clock(), self._devices.get(homeassistant.format_config_topic(address))
        if not device:
            if not (device := self._add_device(address)):
                return None
            device.created_at = now
        elif not device.is_owned and now - device.config_sent_at > _MIN_TAKEOVER_INTERVAL_S:
            device.is_owned = device.needs_config = True
        if device.is_owned and device.needs_config:
            self._refresh_device(device)
        return device

    def _refresh_devices(self) -> None:
        repeat_before = self._clock() - _REPEAT_INTERVAL_S
        due_devices = (
            device
            for device in self._devices.values()
            if device.is_owned and (device.needs_config or device.state_sent_at <= repeat_before)
        )
        for device in list(islice(due_devices, _MAX_REFRESHES_PER_TICK)):
            self._refresh_device(device)

    def _refresh_device(self, device: _Device) -> None:
        if device.needs_config:
            device.needs_config, device.config_sent_at = False, self._clock()
            config = homeassistant.create_config_message(device.address, self._worker)
            self._publish(config, self._expiry)  # each new connection announces all again
        self._send_state(device)

    def _remove_expired_names(self, device: _Device) -> bool:
        """Return whether the state changed."""
        now, previous_state = self._clock(), (device.speaker, device.turn)
        if now >= device.speaker_expires_at:
            device.speaker = None
        if now >= device.turn_expires_at:
            device.turn = None
        return previous_state != (device.speaker, device.turn)

    def _send_state(self, device: _Device) -> None:
        self._remove_expired_names(device)
        device.state_sent_at = self._clock()
        message = homeassistant.create_state_message(device.address, device.speaker, device.turn)
        expires_at = min(self._expiry, device.speaker_expires_at if device.speaker else math.inf)
        self._publish(message, expires_at)

    def _send_events(self, device: _Device) -> None:
        while device.delayed_events and self._clock() - device.created_at >= _EVENT_DELAY_S:
            self._publish(device.delayed_events.popleft(), self._expiry)


async def remove_gateway(broker: Broker, address: Address) -> None:
    """Delete the gateway's device from Home Assistant, and from every worker's list."""
    config_topic = homeassistant.format_config_topic(address)
    async with connect(broker) as connection:
        is_announced = asyncio.Event()
        connection.on_message = lambda message: is_announced.set()
        await connection.subscribe([config_topic])
        try:
            await asyncio.wait_for(is_announced.wait(), _RETAINED_TIMEOUT_S)
        except TimeoutError:
            raise BrokerError(
                f"{address} is not announced at {broker.url}, or its ACL denies reading "
                f"{config_topic}"
            ) from None
        config_removal = Message(config_topic, b"", 1, retain=True)
        for message in (config_removal, homeassistant.create_state_removal(address)):
            if not await connection.publish(message):
                raise BrokerError(f"the broker's ACL denies writing to {message.topic}")
