"""Identifying the speaker of one utterance. No failure here reaches the caller."""

import asyncio
import logging
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from wyoming.audio import AudioChunk

from streamverify.errors import AudioError
from streamverify.events import Decision, Turn
from streamverify.features.grid import SAMPLE_RATE
from streamverify.service.requests import Address, Reply, Request, RequestError, Sink
from streamverify.service.service import Service
from streamverify.service.stream import Stream
from streamverify.wyoming.audio import PcmDecoder

_log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class SpeakerResult:
    reason: str  # a key of events.REASONS
    verified_speaker: str | None = None
    turn: Turn | None = None  # only where the gateway's policy allows turns


class SpeakerIdentification:
    def __init__(self, service: Service, address: Address, sink: Sink) -> None:
        self._service, self._sink = service, sink
        self._request = Request(address, secrets.token_hex(4))
        self._stream: Stream | None = None
        self._decoder: PcmDecoder | None = None
        self._decision: Decision | None = None
        self._turn: Turn | None = None
        self._has_failed = False

    def feed_chunk(self, chunk: AudioChunk) -> None:
        if self._has_failed:
            return
        with self._contain_errors():
            self._decoder = self._decoder or PcmDecoder(chunk)
            self._decoder.append_chunk(chunk)
            if self._decoder.has_block:
                self._get_stream().feed(self._decoder.take_samples())

    def end(self) -> None:
        """Report that the speech has ended. Further calls do nothing."""
        if self._has_failed:
            return
        with self._contain_errors():
            stream = self._get_stream()
            if self._decoder and len(samples := self._decoder.take_samples()):
                stream.feed(samples)
            stream.end()

    def abort(self, reason: str) -> None:
        if self._stream:
            self._stream.abort(reason)

    async def wait_for_result(self, timeout_s: float) -> SpeakerResult:
        self.end()
        try:
            if self._stream:
                await asyncio.wait_for(self._stream.wait_closed(), timeout_s)
        except TimeoutError:
            _log.warning("%s: no decision in %g s", self._request.address, timeout_s)
            self.abort("timeout")
            return SpeakerResult("timeout")
        if self._has_failed or self._decision is None:
            return SpeakerResult("refused")
        name = self._decision.speaker if self._decision.verdict == "accept" else None
        # The transcript can come many seconds after the accept.
        if name and not self._service.profiles.snapshot.get_profile(
            name, self._request.address.site
        ):
            return SpeakerResult("removed")
        return SpeakerResult(self._decision.reason, name, self._turn)

    def _get_stream(self) -> Stream:
        if not self._stream:
            sample_rate = self._decoder.sample_rate if self._decoder else SAMPLE_RATE
            self._stream = self._service.open_stream(self._request, sample_rate, self._handle_reply)
        return self._stream

    def _handle_reply(self, reply: Reply) -> None:
        if isinstance(reply.event, Decision):
            self._decision = reply.event
        elif isinstance(reply.event, Turn):
            self._turn = reply.event
        self._sink(reply)

    @contextmanager
    def _contain_errors(self) -> Iterator[None]:
        """After an error the upstream gets audio that is not scored, so nobody is verified."""
        try:
            yield
        except RequestError as error:
            self._fail_request(error)
        except AudioError as error:
            self._fail_request(RequestError("bad_audio", str(error)))
        except Exception as error:
            _log.error("%s: scoring failed: %r", self._request.address, error, exc_info=error)
            self._fail_request(RequestError("internal", "the service failed on this request"))

    def _fail_request(self, error: RequestError) -> None:
        self._has_failed = True
        _log.warning("%s: the speaker is not verified: %s", self._request.address, error)
        try:
            self._get_stream().fail(error)
        except Exception:
            self._service.report_error(self._request.address, error, self._sink)
