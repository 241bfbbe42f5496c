"""A scripted speech-to-text server, and a client that behaves as Home Assistant does."""

import asyncio
import socket
from contextlib import asynccontextmanager, suppress

from wyoming.asr import Transcribe, Transcript
from wyoming.audio import AudioChunk, AudioStart, AudioStop
from wyoming.event import async_read_event, async_write_event
from wyoming.info import AsrModel, AsrProgram, Attribution, Info, TtsProgram

from tests.support import RATE, convert_to_pcm

HOST = "127.0.0.1"
CHUNK_BYTES = 320
TEXT = "turn on the light"
_ARTIFACT = {
    "attribution": Attribution("test", "https://example.org"),
    "installed": True,
    "description": None,
    "version": None,
}
INFO = Info(
    asr=[
        AsrProgram(
            name="scripted",
            models=[AsrModel(name="tiny", languages=["en", "de"], **_ARTIFACT)],
            supports_transcript_streaming=True,
            **_ARTIFACT,
        )
    ],
    tts=[TtsProgram(name="voice", voices=[], **_ARTIFACT)],
)


def find_free_ports(count):
    sockets = [socket.create_server((HOST, 0)) for _ in range(count)]
    ports = [probe.getsockname()[1] for probe in sockets]
    for probe in sockets:
        probe.close()
    return ports


class ScriptedRecognizer:
    """Answers audio-stop with `text`. `handlers` replaces the reaction to an event type."""

    def __init__(self, port=0):
        self.port, self.text, self.handlers = port, TEXT, {}
        self.connections = []  # the events of each
        self.open_count = 0

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve_connection, HOST, self.port)
        self.port = self._server.sockets[0].getsockname()[1]
        return self

    async def __aexit__(self, *exception):
        self._server.close()
        self._server.abort_clients()

    def get_audio(self, index=-1):
        return b"".join(event.payload or b"" for event in self.connections[index])

    async def _serve_connection(self, reader, writer):
        self.connections.append(events := [])
        self.open_count += 1
        with suppress(OSError, asyncio.IncompleteReadError):
            while event := await async_read_event(reader):
                events.append(event)
                if handler := self.handlers.get(event.type):
                    await handler(writer)
                elif event.type == "describe":
                    await async_write_event(INFO.event(), writer)
                elif event.type == "audio-stop":
                    await async_write_event(Transcript(self.text).event(), writer)
        self.open_count -= 1
        writer.close()


class Client:
    def __init__(self, reader, writer):
        self.reader, self.writer = reader, writer

    async def write_event(self, event):
        await async_write_event(event, self.writer)

    async def read_event(self, timeout_s=20):
        return await asyncio.wait_for(async_read_event(self.reader), timeout_s)

    async def start_utterance(self):
        await self.write_event(Transcribe(language="en").event())
        await self.write_event(AudioStart(RATE, 2, 1).event())

    async def send_audio(self, samples, chunk_bytes=CHUNK_BYTES, is_realtime=False):
        loop, pcm = asyncio.get_running_loop(), convert_to_pcm(samples).tobytes()
        started_at = loop.time()
        for start in range(0, len(pcm), chunk_bytes):
            if is_realtime:
                await asyncio.sleep(started_at + (start + chunk_bytes) / 2 / RATE - loop.time())
            await self.write_event(AudioChunk(RATE, 2, 1, pcm[start : start + chunk_bytes]).event())

    async def finish_utterance(self):
        await self.write_event(AudioStop().event())
        return await self.read_event()


@asynccontextmanager
async def connect_client(port):
    client = Client(*await asyncio.open_connection(HOST, port))
    try:
        yield client
    finally:
        client.writer.transport.abort()


async def send_command(port, samples, **options):
    """Return the first event of the reply."""
    async with connect_client(port) as client:
        await client.start_utterance()
        await client.send_audio(samples, **options)
        return await client.finish_utterance()


async def transcribe_audio(port, samples, **options):
    event = await send_command(port, samples, **options)
    assert event.type == "transcript", event
    return event.data["text"]


async def request_event(port, event):
    async with connect_client(port) as client:
        await client.write_event(event)
        return await client.read_event()


async def wait_for_condition(condition, timeout_s=20):
    async with asyncio.timeout(timeout_s):
        while not (result := condition()):  # noqa: ASYNC110
            await asyncio.sleep(0.01)
    return result
