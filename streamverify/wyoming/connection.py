"""Wyoming events on a socket, with the limits and timeouts that the `wyoming` package lacks."""

import asyncio
from contextlib import suppress
from typing import Literal, cast

from wyoming.error import Error
from wyoming.event import Event, async_read_event, async_write_event

from streamverify.errors import StreamVerifyError
from streamverify.wyoming.settings import MAX_EVENT_PART_BYTES

_LINGER_TIMEOUT_S = 1.0
_EVENTS_PER_YIELD = 32

type ErrorCode = Literal["bad-request", "upstream-failed", "unavailable"]


class ProxyError(StreamVerifyError):
    """A connection cannot be served any further."""

    def __init__(self, code: ErrorCode, message: str) -> None:
        super().__init__(message)
        self.code = code

    def to_event(self) -> Event:
        return Error(text=str(self), code=self.code).event()


class _LimitedReader:
    """The part of a StreamReader that `async_read_event` uses, for one event."""

    def __init__(self, reader: asyncio.StreamReader) -> None:
        self._reader = reader
        self.is_at_end = False

    async def readline(self) -> bytes:
        try:
            return await self._reader.readuntil()
        except asyncio.IncompleteReadError as error:
            if error.partial:
                raise
            self.is_at_end = True
            return b""

    async def readexactly(self, byte_count: int) -> bytes:
        if byte_count > MAX_EVENT_PART_BYTES:
            raise asyncio.LimitOverrunError("the data or payload is too long", 0)
        return await self._reader.readexactly(byte_count)


class EventConnection:
    """Every failure is a ProxyError with `error_code`, whose message starts with `peer`."""

    def __init__(
        self,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
        peer: str,
        error_code: ErrorCode,
    ) -> None:
        self._reader, self._writer, self._peer = reader, writer, peer
        self._error_code: ErrorCode = error_code
        self.event_count = 0  # read so far

    def create_error(self, predicate: str) -> ProxyError:
        return ProxyError(self._error_code, f"{self._peer} {predicate}")

    async def read_event(self, timeout_s: float | None = None) -> Event | None:
        """Return the next event, or None if the peer closed the connection between events."""
        self.event_count += 1
        if self.event_count % _EVENTS_PER_YIELD == 0:
            await asyncio.sleep(0)  # reading buffered events never yields to other connections
        reader = _LimitedReader(self._reader)
        try:
            async with asyncio.timeout(timeout_s):
                event = await async_read_event(cast(asyncio.StreamReader, reader))
        except TimeoutError:
            duration = f" for {timeout_s:g} s" if timeout_s else ""
            raise self.create_error(f"sent no complete event{duration}") from None
        except asyncio.LimitOverrunError:
            limits = f"64 KiB of header and {MAX_EVENT_PART_BYTES >> 20} MiB of data or payload"
            raise self.create_error(f"sent an event over the limits of {limits}") from None
        except (asyncio.IncompleteReadError, OSError) as error:
            raise self.create_error("closed the connection") from error
        except AttributeError, KeyError, RecursionError, TypeError:
            event = None  # JSON of another shape; the package returns None for invalid JSON
        if reader.is_at_end:
            return None
        if not (event and isinstance(event.type, str) and isinstance(event.data or {}, dict)):
            raise self.create_error("sent a malformed event")
        return Event(event.type, event.data or {}, event.payload)

    async def write_event(self, event: Event, timeout_s: float) -> None:
        try:
            async with asyncio.timeout(timeout_s):
                await async_write_event(event, self._writer)
        except TimeoutError:
            raise self.create_error(f"read nothing for {timeout_s:g} s") from None
        except OSError as error:
            raise self.create_error("closed the connection") from error
        except UnicodeEncodeError:
            raise ProxyError("bad-request", "an event contains an unpaired surrogate") from None

    async def wait_for_peer_close(self) -> None:
        """Discard input briefly: closing with unread input resets the peer's unread reply."""
        with suppress(OSError):
            self._writer.write_eof()
            async with asyncio.timeout(_LINGER_TIMEOUT_S):
                while await self._reader.read(MAX_EVENT_PART_BYTES):
                    pass

    def close(self) -> None:
        # `close` would keep the buffer for as long as the peer does not read it.
        self._writer.transport.abort()
