"""Opening the audio that a command names: a file, a pipe or a microphone."""

import math
import os
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from pathlib import Path
from queue import Queue
from typing import BinaryIO, cast

from streamverify.audio.decoder import Encoding
from streamverify.audio.track import is_seekable
from streamverify.errors import StreamVerifyError
from streamverify.pipeline import FileSource, Microphone
from streamverify.pipeline.chunks import Source

_READ_BYTES = 16_384
_MAX_QUEUED_READS = 1_024  # holds _MAX_LIVE_BYTES even if the writer sends small blocks
_SIGNAL_POLL_S = 0.05
_PROBE_S = 0.3
_MAX_LIVE_BYTES = 262_144  # a pipe's backlog, plus _PROBE_S of 48 kHz stereo float


class _PrefetchedPipe:
    """Reads a pipe on a thread, to tell a piped recording from live audio by its pace."""

    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self._blocks: Queue[bytes | OSError] = Queue(_MAX_QUEUED_READS)
        self._remainder, self._byte_count, self._is_finished = b"", 0, False
        self._has_ended = threading.Event()
        threading.Thread(target=self._prefetch, daemon=True).start()

    def detect_live(self) -> bool:
        """A recording ends, or outpaces real time, within _PROBE_S."""
        return not self._has_ended.wait(_PROBE_S) and self._byte_count <= _MAX_LIVE_BYTES

    def read(self, size: int) -> bytes:
        if not (self._remainder or self._is_finished):
            if isinstance(block := self._blocks.get(), OSError):
                raise block
            self._remainder, self._is_finished = block, not block
        data, self._remainder = self._remainder[:size], self._remainder[size:]
        return data

    def _prefetch(self) -> None:
        try:
            while block := self._file.read(_READ_BYTES):
                self._byte_count += len(block)
                self._blocks.put(block)
            self._has_ended.set()
            self._blocks.put(b"")
        except OSError as error:
            self._blocks.put(error)


def open_source(
    file: Path | None,
    device: str | None = None,
    raw_rate: int | None = None,
    realtime: bool = False,
    *,
    channel: int | None = None,
    encoding: Encoding | None = None,
    timeout_s: float | None = None,
) -> Source:
    """Open a file, standard input for `-`, or else a microphone.

    Raises TimeoutError if a pipe delivers no samples within `timeout_s`.
    """
    if file is None:
        if channel or encoding:
            raise StreamVerifyError("--channel and --encoding apply to a file, not a microphone")
        return Microphone(device)

    def open_file() -> Source:
        source_input, pipe = open_input(file), None
        if not (isinstance(source_input, Path) or is_seekable(source_input)):
            pipe = _PrefetchedPipe(source_input)
        source = FileSource(
            cast("BinaryIO", pipe) or source_input,
            realtime=realtime,
            raw_rate=raw_rate,
            encoding=encoding,
            channel=channel,
        )
        source.is_live = bool(pipe and pipe.detect_live())
        return source

    if str(file) == "-" or file.is_fifo():
        return _call_interruptibly(open_file, timeout_s and timeout_s + _PROBE_S)
    return open_file()


def open_input(file: Path) -> Path | BinaryIO:
    """Return a stream for `-` or a named pipe, and otherwise the path."""
    if str(file) != "-":
        return file.open("rb", buffering=0) if file.is_fifo() else file
    if sys.stdin is None or sys.stdin.isatty():
        raise StreamVerifyError("`-` reads a pipe, but standard input is a terminal or is closed")
    return os.fdopen(sys.stdin.fileno(), "rb", buffering=0, closefd=False)


def _call_interruptibly[Result](function: Callable[[], Result], timeout_s: float | None) -> Result:
    """Call `function` on a daemon thread, which a timeout or a signal can abandon."""
    future = Future[Result]()

    def call_function() -> None:
        try:
            future.set_result(function())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=call_function, daemon=True).start()
    deadline = time.monotonic() + (timeout_s or math.inf)
    # A signal interrupts a lock only if this thread receives it during the wait, and never on
    # Windows.
    while not wait([future], _SIGNAL_POLL_S).done:
        if time.monotonic() >= deadline:
            raise TimeoutError
    return future.result()
