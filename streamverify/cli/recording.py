"""Gathering an enrolment's audio from files, a microphone, a gateway or a satellite."""

import asyncio
import sys
from collections.abc import AsyncGenerator, Callable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack, aclosing
from pathlib import Path

import numpy as np
from rich.prompt import Confirm

from streamverify.audio.files import find_audio_files
from streamverify.audio.quality import compute_level_dbfs
from streamverify.audio.samples import convert_to_mono
from streamverify.cli import output
from streamverify.common.arrays import Floats
from streamverify.dashboard.guide import PASSAGE, Guide
from streamverify.dashboard.screen import show_dashboard
from streamverify.errors import AudioError
from streamverify.model.enrollment import (
    GOOD_SPEECH_S,
    MAX_SPEECH_S,
    MIN_SPEECH_S,
    Audio,
    EnrollmentRecorder,
)
from streamverify.model.enrollment_stream import EnrollmentStream
from streamverify.model.model import Model
from streamverify.pipeline.chunks import Source

_SILENCE_TIMEOUT_S = 15.0
_PROGRESS_INTERVAL_S = 3  # of speech, between lines where there is no dashboard
_MAX_GAP_S = 10


async def read_files(
    model: Model, paths: Sequence[Path], open_file: Callable[[Path], Source]
) -> dict[str, Audio]:
    """The recordings by file name, up to MAX_SPEECH_S in all."""
    files = []
    for path in paths:
        if not (found := find_audio_files(path) if path.is_dir() else [path]):
            raise AudioError(f"{path} holds no recordings")
        files += found
    recordings, speech_s = dict[str, Audio](), 0.0
    for file in dict.fromkeys(files):
        if speech_s >= MAX_SPEECH_S:
            output.print_status(f"That is enough speech; {file} and later files are not used")
            break
        source = open_file(file)
        recorder = EnrollmentRecorder(model.detector, source.sample_rate)
        async with aclosing(_read_samples(source)) as chunks:
            async for samples in chunks:
                recorder.feed(samples)
                if recorder.is_full:
                    break
        speech_s += recorder.speech_s
        recordings[str(file)] = recorder.get_audio()
        output.print_status(
            f"{file}: {speech_s:.1f} s of speech so far; {GOOD_SPEECH_S:g} s is good"
        )
    return recordings


class GuidedRecording:
    """Records someone who is talking now, and shows their progress."""

    def __init__(self, model: Model, title: str, target_s: float, as_json: bool) -> None:
        self._model, self._target_s = model, target_s
        self._guide = Guide(title, target_s) if output.should_draw_dashboard(as_json) else None
        self._stream: EnrollmentStream | None = None
        self._last_status = ""

    def record(self, opening: AbstractAsyncContextManager[Source]) -> Audio:
        """After Ctrl-C, a user at a terminal may keep the speech so far, if it is enough."""
        try:
            # aiomqtt needs the selector loop, which Windows does not default to.
            asyncio.run(self._record(opening), loop_factory=asyncio.SelectorEventLoop)
        except KeyboardInterrupt:
            if not self._confirm_keeping():
                raise
        assert self._stream
        return self._stream.get_audio()

    async def _record(self, opening: AbstractAsyncContextManager[Source]) -> None:
        async with AsyncExitStack() as stack:
            if self._guide:
                await stack.enter_async_context(show_dashboard(output.stdout, self._guide))
            else:
                output.print_status(f"Read this aloud, or say anything you like: {PASSAGE}")
            source = await stack.enter_async_context(opening)
            self._stream = stream = EnrollmentStream(
                self._model, sample_rate=source.sample_rate, target_s=self._target_s
            )
            silence_s = 0.0
            async for samples in await stack.enter_async_context(aclosing(_read_samples(source))):
                previous_speech_s = stream.progress.speech_s
                progress = await asyncio.to_thread(stream.feed, samples)
                self._show_progress(stream, samples)
                is_silent = progress.speech_s == previous_speech_s
                silence_s = silence_s + samples.size / source.sample_rate if is_silent else 0.0
                if progress.is_complete or silence_s >= _SILENCE_TIMEOUT_S:
                    break

    def _show_progress(self, stream: EnrollmentStream, samples: Floats) -> None:
        if self._guide:
            self._guide.update(stream.progress, compute_level_dbfs(samples))
            return
        speech_s = stream.progress.speech_s // _PROGRESS_INTERVAL_S * _PROGRESS_INTERVAL_S
        status = stream.progress.advice or f"{speech_s:.0f} of {self._target_s:g} s of speech"
        if status != self._last_status:
            output.print_status(status)
            self._last_status = status

    def _confirm_keeping(self) -> bool:
        speech_s = self._stream.progress.speech_s if self._stream else 0.0
        if speech_s < MIN_SPEECH_S or not (sys.stdin and sys.stdin.isatty()):
            return False
        question = f"\nKeep the {speech_s:.1f} s of speech recorded so far?"
        try:
            return Confirm.ask(question, console=output.stderr, default=True)
        except EOFError:
            return False


async def _read_samples(source: Source) -> AsyncGenerator[Floats]:
    """Mono samples. Lost audio becomes silence, so that no frame spans the gap."""
    async with aclosing(aiter(source)) as chunks:
        async for chunk in chunks:
            gap_size = min(chunk.dropped_samples, _MAX_GAP_S * source.sample_rate)
            yield np.pad(convert_to_mono(chunk.samples, source.sample_rate), (gap_size, 0))
