"""One room's port. A connection carries any `describe` events, then at most one utterance."""

import asyncio
import logging
from collections.abc import AsyncIterator, Sequence
from contextlib import closing, suppress
from dataclasses import replace
from typing import Protocol, Self

from wyoming.asr import Transcript
from wyoming.audio import AudioChunk
from wyoming.event import Event
from wyoming.info import Info, SelectProgram

from streamverify.errors import StreamVerifyError
from streamverify.events import Turn
from streamverify.service.requests import Address, Reply
from streamverify.service.service import Service
from streamverify.wyoming.audio import AUDIO_EVENT_TYPES, read_utterance
from streamverify.wyoming.connection import EventConnection, ProxyError
from streamverify.wyoming.enrollment import EnrollmentServer
from streamverify.wyoming.identification import SpeakerIdentification, SpeakerResult
from streamverify.wyoming.settings import (
    MAX_CONNECTIONS_PER_ROOM,
    MAX_CONTROL_EVENTS,
    ProxySettings,
    Room,
)
from streamverify.wyoming.tags import tag_transcript
from streamverify.wyoming.upstream import Upstream, read_reply

_log = logging.getLogger(__name__)
_REPORT_TIMEOUT_S = 1.0
_ERROR_TIMEOUT_S = 1.0
_SHUTDOWN_TIMEOUT_S = 2.0


class SpeakerReporter(Protocol):
    """Publishes results outside the transcript."""

    def publish_reply(self, reply: Reply) -> None: ...

    def publish_speaker(self, address: Address, speaker: str | None, turn: Turn | None) -> None:
        """Replace the room's verified and most probable speakers."""

    async def flush(self) -> None:
        """Return once no subscriber can still be sent an earlier speaker as the current one."""


class RoomProxy:
    """Use it as an async context manager, which listens on the room's port."""

    def __init__(
        self,
        room: Room,
        service: Service,
        upstream: Upstream,
        settings: ProxySettings,
        reporter: SpeakerReporter | None = None,
    ) -> None:
        self._address, self._endpoint = room.address, room.endpoint
        self._service, self._upstream, self._settings = service, upstream, settings
        self._reporter = reporter
        self._enrollment = EnrollmentServer(room.address)
        # Home Assistant names the entity after the program, and the rooms share one upstream.
        self._program_suffix = f" ({room.address})"
        self._tasks: set[asyncio.Task[None]] = set()

    async def __aenter__(self) -> Self:
        try:
            self._server = await asyncio.start_server(
                self._accept_connection, self._endpoint.host, self._endpoint.port
            )
        except OSError as error:
            raise StreamVerifyError(f"cannot listen on {self._endpoint}: {error}") from error
        await self._enrollment.start()
        return self

    async def __aexit__(self, *exception: object) -> None:
        self._server.close()
        self._enrollment.close()
        if self._tasks:
            await asyncio.wait(self._tasks, timeout=_SHUTDOWN_TIMEOUT_S)
        await _cancel_tasks(list(self._tasks))

    def _accept_connection(
        self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter
    ) -> None:
        client = EventConnection(reader, writer, "the client", "bad-request")
        if len(self._tasks) >= 2 * MAX_CONNECTIONS_PER_ROOM:  # a refusal holds a socket too
            client.close()
            return
        is_refused = len(self._tasks) >= MAX_CONNECTIONS_PER_ROOM
        self._tasks.add(task := asyncio.create_task(self._serve_client(client, is_refused)))
        task.add_done_callback(self._tasks.discard)

    async def _serve_client(self, client: EventConnection, is_refused: bool) -> None:
        with closing(client):
            try:
                if is_refused:
                    message = f"this port already has {MAX_CONNECTIONS_PER_ROOM} connections"
                    raise ProxyError("unavailable", message)
                await self._handle_events(client)
            except ProxyError as error:
                _log.warning("%s: %s", self._address, error)
                with suppress(ProxyError):
                    await client.write_event(error.to_event(), _ERROR_TIMEOUT_S)
            await client.wait_for_peer_close()

    async def _handle_events(self, client: EventConnection) -> None:
        timeout_s = self._settings.client_timeout_s
        preamble: dict[str, Event] = {}
        while event := await client.read_event(timeout_s):
            if client.event_count > MAX_CONTROL_EVENTS:
                raise client.create_error(f"sent {MAX_CONTROL_EVENTS} events and no audio")
            if event.type == "describe":
                await client.write_event(await self._create_info(), timeout_s)
            elif event.type == "ping":
                await client.write_event(Event("pong", event.data), timeout_s)
            elif event.type == "select-program":
                name = str(event.data.get("name")).removesuffix(self._program_suffix)
                preamble[event.type] = SelectProgram(name).event()
            elif event.type == "transcribe":
                preamble[event.type] = event
            elif event.type in AUDIO_EVENT_TYPES:
                utterance = read_utterance(client, event, timeout_s)
                if self._enrollment.is_recording:
                    async for audio_event in utterance:
                        await self._enrollment.send_event(audio_event)
                    transcript = Transcript("")
                else:
                    transcript = await self._handle_command([*preamble.values()], utterance)
                await client.write_event(transcript.event(), timeout_s)
                return

    async def _create_info(self) -> Event:
        programs = []
        for program in await self._upstream.get_programs():
            name = f"{program.name}{self._program_suffix}"
            # A partial transcript would precede the decision.
            program = replace(program, name=name, supports_transcript_streaming=False)
            if self._settings.unprocessed_audio:
                program.prefers_auto_gain_enabled = program.prefers_noise_reduction_enabled = False
            programs.append(program)
        return Info(asr=programs).event()

    async def _handle_command(
        self, preamble: Sequence[Event], utterance: AsyncIterator[Event]
    ) -> Transcript:
        identification = SpeakerIdentification(self._service, self._address, self._publish_reply)
        # If the result is ever late, an automation then reads nobody, not the previous speaker.
        self._publish_speaker(None, None)
        try:
            transcript = await self._transcribe_audio(preamble, utterance, identification)
            result = await identification.wait_for_result(self._settings.decision_timeout_s)
        finally:
            identification.abort("expired" if self._server.is_serving() else "shutdown")
        is_reported = await self._report_result(result)
        if self._settings.require_speaker and not (result.verified_speaker and is_reported):
            cause = "the speaker was not published" if result.verified_speaker else result.reason
            _log.info("%s: withholding the transcript: %s", self._address, cause)
            return Transcript("")
        if self._settings.tag_speaker:
            return replace(transcript, text=tag_transcript(transcript.text, result))
        return transcript

    async def _transcribe_audio(
        self,
        preamble: Sequence[Event],
        utterance: AsyncIterator[Event],
        identification: SpeakerIdentification,
    ) -> Transcript:
        timeout_s = self._settings.upstream_timeout_s

        async def forward_audio(upstream: EventConnection) -> None:
            for event in preamble:
                await upstream.write_event(event, timeout_s)
            async for event in utterance:
                if AudioChunk.is_type(event.type):
                    identification.feed_chunk(AudioChunk.from_event(event))
                await upstream.write_event(event, timeout_s)
            identification.end()

        async with self._upstream.connect() as upstream:
            upload = asyncio.create_task(forward_audio(upstream))
            reply = asyncio.create_task(read_reply(upstream, "transcript"))
            try:
                # An upstream that detects the end of speech itself replies before audio-stop.
                await asyncio.wait([upload, reply], return_when=asyncio.FIRST_COMPLETED)
                if not reply.done():
                    upload.result()
                event = await asyncio.wait_for(reply, timeout_s)
            except TimeoutError:
                raise upstream.create_error(f"sent no transcript in {timeout_s:g} s") from None
            finally:
                await _cancel_tasks([upload, reply])
        if not isinstance(event.data.get("text"), str):
            raise upstream.create_error("sent a transcript without text")
        return Transcript.from_event(event)

    async def _report_result(self, result: SpeakerResult) -> bool:
        """Publish the result again, since an early accept may have expired during the command."""
        if not self._publish_speaker(result.verified_speaker, result.turn):
            return False
        try:
            if self._reporter:
                await asyncio.wait_for(self._reporter.flush(), _REPORT_TIMEOUT_S)
        except Exception as error:
            _log.warning("%s: the speaker's publication is unconfirmed: %r", self._address, error)
            return False
        return True

    def _publish_speaker(self, speaker: str | None, turn: Turn | None) -> bool:
        try:
            if self._reporter:
                self._reporter.publish_speaker(self._address, speaker, turn)
        except Exception as error:
            _log.error("%s: cannot publish the speaker: %r", self._address, error, exc_info=error)
            return False
        return True

    def _publish_reply(self, reply: Reply) -> None:
        if self._reporter:
            self._reporter.publish_reply(reply)


async def _cancel_tasks(tasks: Sequence[asyncio.Task[object]]) -> None:
    for task in tasks:
        task.cancel()
    await asyncio.gather(*tasks, return_exceptions=True)
