"""The speech-to-text server behind the proxy."""

import asyncio
import hashlib
import json
import logging
from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager, closing
from typing import Any

import platformdirs
from wyoming.event import Event
from wyoming.info import AsrProgram, Describe, Info

from streamverify.common.outputs import open_text_output
from streamverify.errors import StreamVerifyError
from streamverify.wyoming.connection import EventConnection, ProxyError
from streamverify.wyoming.settings import MAX_UTTERANCE_EVENTS, Endpoint

_log = logging.getLogger(__name__)
_CONNECT_TIMEOUT_S = 3.0
_INFO_TIMEOUT_S, _INFO_REFRESH_TIMEOUT_S = 4.0, 1.0  # Home Assistant's is 5 s
_PARSE_ERRORS = (AttributeError, KeyError, TypeError, ValueError)


class Upstream:
    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint, self._name = endpoint, f"the speech-to-text server {endpoint}"
        # On disk, because after a power failure the proxy starts long before a recognizer does.
        digest = hashlib.sha256(str(endpoint).encode()).hexdigest()[:16]
        self._cache_path = platformdirs.user_cache_path("streamverify") / f"wyoming-{digest}.json"
        try:
            self._programs = _parse_programs(json.loads(self._cache_path.read_bytes()))
        except (OSError, *_PARSE_ERRORS):
            self._programs = []

    @asynccontextmanager
    async def connect(self) -> AsyncGenerator[EventConnection]:
        try:
            async with asyncio.timeout(_CONNECT_TIMEOUT_S):
                streams = await asyncio.open_connection(self._endpoint.host, self._endpoint.port)
        except OSError as error:
            cause = str(error) or f"no connection in {_CONNECT_TIMEOUT_S:g} s"
            raise ProxyError("upstream-failed", f"{self._name} is unreachable: {cause}") from error
        with closing(EventConnection(*streams, self._name, "upstream-failed")) as connection:
            yield connection

    async def get_programs(self) -> list[AsrProgram]:
        """Return the upstream's speech-to-text programs, from the cache if it does not answer."""
        timeout_s = _INFO_REFRESH_TIMEOUT_S if self._programs else _INFO_TIMEOUT_S
        try:
            programs = await self._request_programs(timeout_s)
        except ProxyError:
            if not self._programs:
                raise
            return self._programs
        if programs != self._programs:
            self._programs = programs
            await asyncio.to_thread(self._save_programs)
        return programs

    async def _request_programs(self, timeout_s: float) -> list[AsrProgram]:
        try:
            async with asyncio.timeout(timeout_s), self.connect() as connection:
                await connection.write_event(Describe().event(), timeout_s)
                event = await read_reply(connection, "info")
        except TimeoutError:
            message = f"{self._name} sent no info in {timeout_s:g} s"
            raise ProxyError("upstream-failed", message) from None
        try:
            programs = _parse_programs(event.data)
        except _PARSE_ERRORS:
            raise connection.create_error("sent a malformed info event") from None
        if not programs:
            raise connection.create_error("offers no speech-to-text program")
        return programs

    def _save_programs(self) -> None:
        try:
            self._cache_path.parent.mkdir(parents=True, exist_ok=True)
            with open_text_output(self._cache_path) as file:
                json.dump(Info(asr=self._programs).event().data, file)
        except (OSError, StreamVerifyError) as error:
            _log.warning("Cannot cache the info of %s: %s", self._name, error)


async def read_reply(connection: EventConnection, event_type: str) -> Event:
    """Return the next event of `event_type`. Others, such as partial transcripts, are dropped."""
    while event := await connection.read_event():
        if event.type == event_type:
            return event
        if event.type == "error":
            raise connection.create_error(f"failed: {event.data.get('text')!r:.300}")
        if connection.event_count > MAX_UTTERANCE_EVENTS:
            raise connection.create_error(f"sent {MAX_UTTERANCE_EVENTS} events and no {event_type}")
    raise connection.create_error(f"closed the connection before its {event_type}")


def _parse_programs(info: dict[str, Any]) -> list[AsrProgram]:
    return [AsrProgram.from_dict(program) for program in info.get("asr", [])]
