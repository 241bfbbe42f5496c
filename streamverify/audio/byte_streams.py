"""The byte streams that FFmpeg reads: a pipe with lookahead, and WAV without its metadata."""

import math
import re
from collections.abc import Callable, Generator, Iterator
from typing import Any, BinaryIO

from streamverify.audio.wav_frames import (
    SIGNATURE_BYTES,
    WAV_SIGNATURE,
    WavHeader,
    parse_wav_header,
)
from streamverify.errors import AudioError

_READ_BYTES = 65_536
_MAX_HEADER_BYTES = 32 << 20  # cover art may precede the samples
_MIN_PLACEHOLDER_SIZE = 0x7FFF0000  # recorders that cannot seek declare at least this data size
_METADATA_ID = re.compile(rb"[\w ]{4}|ID3")


class LookaheadStream:
    """A forward-only stream. It has no `seek`, so FFmpeg never tries to rewind a pipe."""

    def __init__(self, file: BinaryIO) -> None:
        self._read = getattr(file, "read1", file.read)  # read1 does not wait for a full buffer
        self.buffer = bytearray()

    def fill(self, size: int) -> bool:
        """Buffer at least `size` bytes. Returns False if the stream ends first."""
        while len(self.buffer) < size:
            data = self._read(_READ_BYTES)
            if not isinstance(data, bytes | bytearray):
                raise AudioError(
                    f"expected a blocking binary stream, but read() returned {type(data).__name__}"
                )
            if not data:
                return False
            self.buffer += data
        return True

    def read(self, size: int) -> bytes:
        self.fill(1)
        data = bytes(self.buffer[:size])
        del self.buffer[:size]
        return data


class CallbackReader:
    """Records an exception from `file.read`, for `raise_error` to raise outside FFmpeg.

    PyAV takes a KeyboardInterrupt or an EOFError in its read callback for the end of the file,
    which would silently truncate the audio. `read` resumes a generator, because a function would
    handle a pending signal on entry, before its `try` block.
    """

    def __init__(self, file: Any) -> None:
        self._error: BaseException | None = None
        self._file = file
        reads = self._serve_reads()
        next(reads)
        self.read, self.close = reads.send, reads.close

    def __getattr__(self, name: str) -> Any:
        return getattr(self._file, name)  # `seek`, `tell` and `name`, if it has them

    def raise_error(self) -> None:
        if self._error:
            raise self._error

    def _serve_reads(self) -> Generator[bytes, int]:
        data = b""
        try:
            while True:
                data = self._file.read((yield data))
        except GeneratorExit:
            raise
        except BaseException as error:
            self._error = error
        while True:
            yield b""


class WavSampleStream:
    """The first WAV header, if the stream starts with one, and after it nothing but samples.

    FFmpeg either stops at the declared data size, which streaming recorders get wrong, or decodes
    every later byte as a sample. The headers of concatenated frames would then form a periodic
    signal that matches any other such stream. So FFmpeg ignores the size, and this removes later
    headers and trailing metadata.
    """

    def __init__(self, stream: LookaheadStream, log_warning: Callable[[str], None]) -> None:
        self._stream, self._log_warning = stream, log_warning
        self.header: WavHeader | None = None
        if WAV_SIGNATURE.match(stream.buffer):
            self.header = self._parse_header()
            if not self.header:
                raise AudioError("the WAV header is damaged or truncated: it has no data chunk")
        self._blocks = self._generate_blocks()
        self._pending = b""

    @property
    def declared_size(self) -> int | None:
        """The size of the first data chunk, unless it is a placeholder."""
        size = self.header.data_size if self.header else _MIN_PLACEHOLDER_SIZE
        return size if size < _MIN_PLACEHOLDER_SIZE else None

    def read(self, size: int) -> bytes:
        data = self._pending or next(self._blocks, b"")
        self._pending = data[size:]
        return data[:size]

    def _generate_blocks(self) -> Iterator[bytes]:
        stream, first_header = self._stream, self.header
        if first_header:
            yield stream.read(first_header.data_offset)
        missing_size = yield from self._read_data_chunk(first_header)
        if missing_size and self.declared_size and not stream.buffer:
            self._log_warning(f"it is truncated: {missing_size:.0f} bytes of samples are missing")
        while stream.buffer and (header := self._parse_header()):
            if first_header and header.format_chunk != first_header.format_chunk:
                self._log_warning("a WAV file in another format is appended to it, and is not read")
                return
            stream.read(header.data_offset)
            yield from self._read_data_chunk(header)

    def _read_data_chunk(self, header: WavHeader | None) -> Generator[bytes, None, float]:
        """Yield samples up to the next signature. Returns how many declared bytes were missing."""
        remaining_size: float = header.data_size if header else math.inf
        for block in self._read_until_signature(remaining_size):
            remaining_size -= len(block)
            yield block
        if remaining_size == 0 and header:
            self._stream.fill(SIGNATURE_BYTES + 1)
            if header.data_size % 2 and not WAV_SIGNATURE.match(self._stream.buffer):
                self._stream.read(1)  # chunks are padded to an even size
            is_metadata = bool(_METADATA_ID.match(self._stream.buffer))
            for block in self._read_until_signature(math.inf):
                if not is_metadata:
                    yield block
        return remaining_size

    def _read_until_signature(self, max_size: float) -> Iterator[bytes]:
        stream = self._stream
        while max_size > 0:
            has_more = stream.fill(SIGNATURE_BYTES)
            if match := WAV_SIGNATURE.search(stream.buffer):
                size = match.start()
            else:  # the last bytes may be the start of a signature
                size = len(stream.buffer) - (SIGNATURE_BYTES - 1 if has_more else 0)
            if size == 0:
                return
            block = stream.read(int(min(size, max_size)))
            max_size -= len(block)
            yield block

    def _parse_header(self) -> WavHeader | None:
        buffer = self._stream.buffer
        while not (header := parse_wav_header(buffer)):
            if len(buffer) > _MAX_HEADER_BYTES or not self._stream.fill(len(buffer) + 1):
                break
        return header
