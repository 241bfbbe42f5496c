"""Microphones, through sounddevice and PortAudio."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncGenerator
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from streamverify.audio.samples import validate_sample_rate
from streamverify.common.arrays import Floats
from streamverify.errors import AudioError
from streamverify.pipeline.chunks import Chunk, Source
from streamverify.pipeline.pulseaudio import RouteWatcher

_BLOCK_S = 0.04
_STALL_TIMEOUT_S = 3.0


class Device(NamedTuple):
    number: int
    name: str
    sample_rate: int
    channels: int
    is_default: bool
    host_api: str


def list_input_devices() -> list[Device]:
    sounddevice = _import_sounddevice()
    default_number = sounddevice.default.device[0]
    devices = [
        Device(
            number=number,
            name=info["name"],
            sample_rate=round(info["default_samplerate"]),
            channels=info["max_input_channels"],
            is_default=number == default_number,
            host_api=sounddevice.query_hostapis(info["hostapi"])["name"],
        )
        for number, info in enumerate(sounddevice.query_devices())
        if info["max_input_channels"] > 0
    ]
    if not devices:
        raise AudioError("no microphone was found; plug one in, or give an audio file instead")
    return devices


def select_device(devices: list[Device], query: int | str | None) -> Device:
    """Select by number, by name or by part of a name. None selects the default device."""
    default = next((device for device in devices if device.is_default), devices[0])
    if query is None:
        return default
    text = str(query).casefold()
    matches = [d for d in devices if text in (str(d.number), d.name.casefold())]
    if not (matches or text.isdigit()):
        matches = [d for d in devices if text in d.name.casefold()]
    if not matches:
        raise AudioError(f"no microphone matches {query}; choose from {_format_devices(devices)}")
    # Windows lists each microphone once per host API.
    host_apis = [device.host_api for device in matches]
    host_api = default.host_api if default.host_api in host_apis else host_apis[0]
    matches = [device for device in matches if device.host_api == host_api]
    if len(matches) > 1:
        raise AudioError(
            f"several microphones match {query}; choose from {_format_devices(matches)}"
        )
    return matches[0]


class Microphone(Source):
    """Opens a device, given by number or by part of its name, at its native rate.

    Audio that waits longer than `max_buffer_s` is dropped, and the next chunk says how much.
    """

    def __init__(self, device: int | str | None = None, *, max_buffer_s: float = 2.0) -> None:
        self.device = select_device(list_input_devices(), device)
        self.sample_rate = validate_sample_rate(self.device.sample_rate)
        self._queue: deque[Chunk] = deque()
        self._max_queue_length = max(round(max_buffer_s / _BLOCK_S), 1)
        self._dropped_count = 0
        self._has_audio = asyncio.Event()
        self._route_watcher: RouteWatcher | None = None
        sounddevice = _import_sounddevice()
        try:
            self._stream = sounddevice.InputStream(
                device=self.device.number,
                samplerate=self.sample_rate,
                channels=min(self.device.channels, 2),  # the speech may be on either of a pair
                blocksize=round(_BLOCK_S * self.sample_rate),
                dtype="float32",
                latency=_BLOCK_S,
                callback=self._enqueue_block,
            )
        except sounddevice.PortAudioError as error:
            raise self._create_error(f"cannot be opened ({error}).") from error

    async def __aiter__(self) -> AsyncGenerator[Chunk]:
        self._loop = asyncio.get_running_loop()
        try:
            self._stream.start()
            while True:
                self._has_audio.clear()
                while self._queue:
                    self._route_watcher = self._route_watcher or RouteWatcher()
                    if monitor_name := self._route_watcher.monitor_name:
                        raise self._create_error(
                            f"was replaced by {monitor_name}, which carries what this machine "
                            "plays; was it unplugged?"
                        )
                    yield self._queue.popleft()
                async with asyncio.timeout(_STALL_TIMEOUT_S):
                    await self._has_audio.wait()
        except (TimeoutError, _import_sounddevice().PortAudioError) as error:
            raise self._create_error("stopped sending audio; was it unplugged?") from error
        finally:
            self.close()

    def close(self) -> None:
        if self._route_watcher:
            self._route_watcher.close()
        self._stream.close()

    def _enqueue_block(self, samples: Floats, sample_count: int, _: object, status: Any) -> None:
        """Runs on PortAudio's thread, where an exception would end the stream silently."""
        if status.input_overflow:
            self._dropped_count += sample_count  # PortAudio gives no count: at least one block
        if len(self._queue) >= self._max_queue_length:
            self._dropped_count += sample_count
            return
        self._queue.append(Chunk(np.array(samples), self._dropped_count, time.monotonic()))
        self._dropped_count = 0
        with suppress(RuntimeError):  # the loop has closed
            self._loop.call_soon_threadsafe(self._has_audio.set)

    def _create_error(self, problem: str) -> AudioError:
        return AudioError(f"the microphone {self.device.name} {problem}")


def _format_devices(devices: list[Device]) -> str:
    return ", ".join(f"{device.number} ({device.name})" for device in devices)


def _import_sounddevice() -> Any:
    try:
        import sounddevice  # noqa: PLC0415 - the import loads and initializes PortAudio
    except OSError as error:
        raise AudioError(
            "microphones need the PortAudio library (on Debian and Raspberry Pi OS: "
            "`sudo apt install libportaudio2`); audio files work without it"
        ) from error
    except Exception as error:  # PortAudioError, whose module has failed to import
        raise AudioError(
            f"PortAudio cannot start ({error}); is the sound server running?"
        ) from error
    return sounddevice
