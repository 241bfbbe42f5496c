"""Enrolment through a satellite.

The Wyoming port has no authentication, so it cannot start an enrolment. Each room has a Unix
socket that only the proxy's own user can open. While a process is connected to it, that process
receives the room's audio events, and the upstream does not.
"""

import asyncio
import hashlib
import logging
from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager, closing, suppress
from pathlib import Path

import platformdirs
from wyoming.audio import AudioChunk
from wyoming.event import Event

from streamverify.errors import AudioError, StreamVerifyError
from streamverify.service.capture import GatewayAudioSource
from streamverify.service.requests import Address
from streamverify.wyoming.audio import PcmDecoder
from streamverify.wyoming.connection import EventConnection, ProxyError

_log = logging.getLogger(__name__)
MAX_ENROLLMENT_S = 600.0  # so that a suspended process does not disable a room indefinitely
_WRITE_TIMEOUT_S = 5.0


def get_socket_path(address: Address) -> Path:
    digest = hashlib.sha256(str(address).encode()).hexdigest()[:12]
    return platformdirs.user_state_path("streamverify") / "rooms" / digest


class EnrollmentServer:
    """The proxy's end of one room's socket."""

    def __init__(self, address: Address) -> None:
        self._address = address
        self._server: asyncio.Server | None = None
        self._connection: EventConnection | None = None

    @property
    def is_recording(self) -> bool:
        return self._connection is not None

    async def start(self) -> None:
        path = get_socket_path(self._address)
        try:
            path.parent.mkdir(0o700, parents=True, exist_ok=True)
            path.parent.chmod(0o700)
            self._server = await asyncio.start_unix_server(self._serve_connection, path)
        except (AttributeError, OSError) as error:  # Windows has no start_unix_server
            _log.warning("%s: enrolment is unavailable at %s: %s", self._address, path, error)

    def close(self) -> None:
        if self._server:
            self._server.close()
            self._server.abort_clients()

    async def send_event(self, event: Event) -> None:
        if connection := self._connection:
            try:
                await connection.write_event(event, _WRITE_TIMEOUT_S)
            except ProxyError:
                connection.close()

    async def _serve_connection(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        connection = EventConnection(reader, writer, "the enrolment", "unavailable")
        with closing(connection), suppress(ProxyError):
            if self._connection:
                error = ProxyError("unavailable", f"{self._address} is in use by another enrolment")
                await connection.write_event(error.to_event(), _WRITE_TIMEOUT_S)
                return
            self._connection = connection
            _log.info("%s: enrolling; commands are not transcribed", self._address)
            try:
                await connection.read_event(MAX_ENROLLMENT_S)
            finally:
                self._connection = None
                _log.info("%s: the enrolment ended", self._address)


@asynccontextmanager
async def capture_satellite(address: Address) -> AsyncGenerator[GatewayAudioSource]:
    """Record a room of the proxy that this user runs on this machine."""
    path = get_socket_path(address)
    try:
        streams = await asyncio.open_unix_connection(path)
    except (AttributeError, OSError) as error:
        raise StreamVerifyError(
            f"no Wyoming proxy of this user serves {address} on this machine ({path}: {error})"
        ) from error
    source = GatewayAudioSource(f"the satellite {address}")
    with closing(EventConnection(*streams, "the Wyoming proxy", "unavailable")) as connection:
        receiver = asyncio.create_task(_receive_audio(connection, source))
        try:
            await source.wait_for_audio()
            yield source
        finally:
            receiver.cancel()


async def _receive_audio(connection: EventConnection, source: GatewayAudioSource) -> None:
    decoder = None
    try:
        while event := await connection.read_event():
            if event.type == "error":
                raise ProxyError("unavailable", event.data["text"])
            if is_chunk := AudioChunk.is_type(event.type):
                chunk = AudioChunk.from_event(event)
                decoder = decoder or PcmDecoder(chunk)
                decoder.append_chunk(chunk)
            if decoder and (decoder.has_block or not is_chunk):
                source.put(decoder.take_samples(), decoder.sample_rate)
            decoder = decoder if is_chunk else None
        raise connection.create_error("ended the enrolment")
    except (AudioError, ProxyError) as error:
        source.fail(error)
