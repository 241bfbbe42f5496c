"""Opening a container's default audio track, and decoding it past damaged packets."""

import io
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, BinaryIO, NamedTuple, cast

import av

from streamverify.audio.byte_streams import CallbackReader, LookaheadStream, WavSampleStream
from streamverify.audio.decoder import Encoding
from streamverify.audio.samples import MAX_CHANNELS
from streamverify.audio.wav_frames import SIGNATURE_BYTES, WAV_SIGNATURE
from streamverify.errors import AudioError

MAX_PIPED_MP4_BYTES = 256 << 20
# Playlist formats are excluded: they would make FFmpeg open other files and addresses.
_DEMUXERS = (
    "aac,ac3,aiff,alaw,amr,ape,asf,au,avi,caf,eac3,flac,flv,matroska,mov,mp3,mpeg,mpegts,mulaw,"
    "nistsphere,ogg,s16le,w64,wav,wv"
)
_RAW_DEMUXERS = {"pcm16": "s16le", "mulaw": "mulaw", "alaw": "alaw"}
_ESTIMATING_DEMUXERS = ("aac", "ac3", "amr", "eac3", "mp3")  # duration = size / first bit rate
_DURATION_TOLERANCE_S = 0.25  # encoder padding and timestamp jitter
_MAX_GAP_S = 10.0


class RawFormat(NamedTuple):
    sample_rate: int
    encoding: Encoding


class DecodedFrame(NamedTuple):
    frame: av.AudioFrame
    gap_s: float  # audio lost immediately before the frame


def is_seekable(file: BinaryIO) -> bool:
    """On Windows, `seekable()` is also true for a pipe, so the file type is checked first."""
    with suppress(AttributeError, OSError):
        if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            return False
    return hasattr(file, "seekable") and file.seekable()


class AudioTrack:
    """The frames of a binary stream. FFmpeg's own errors propagate only from the constructor."""

    def __init__(
        self, file: BinaryIO, raw_format: RawFormat | None, log_warning: Callable[[str], None]
    ) -> None:
        self._log_warning = log_warning
        self._wav: WavSampleStream | None = None
        self._file_size = None
        if is_seekable(file):
            self._file_size = file.seek(0, io.SEEK_END)
            file.seek(0)
        self._container = self._open_container(file, raw_format)
        try:
            stream = self._container.streams.best("audio")
            if not isinstance(stream, av.AudioStream):
                raise AudioError("it has no audio track")
            self._stream, self.decoder = stream, self._create_decoder(stream)
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._container.close()
        self._reader.close()

    @property
    def declared_duration_s(self) -> float | None:
        """The duration that the container states, or None where FFmpeg only estimates it."""
        container, stream = self._container, self._stream
        if self._wav:
            if not (self._wav.declared_size and self._file_size and self.decoder.bit_rate):
                return None
            return min(self._wav.declared_size, self._file_size) * 8 / self.decoder.bit_rate
        # An MP3 has a start time only if it has a Xing header, which also states the duration.
        if container.format.name in _ESTIMATING_DEMUXERS and not stream.start_time:
            return None
        if stream.duration and stream.time_base:
            return float(stream.duration * stream.time_base)
        if container.duration and len(container.streams) == 1:
            return container.duration / av.time_base
        return None

    def decode_frames(self) -> Iterator[DecodedFrame]:
        position_s = gap_s = 0.0
        end_time_s: float | None = None  # of the previous frame, by its timestamp
        max_jitter_s = 0.001 if self.decoder.name == "flac" else _DURATION_TOLERANCE_S
        is_truncated = False
        try:
            for packet in self._container.demux(self._stream):
                self._reader.raise_error()
                if packet.size:  # FFmpeg marks a packet that the end of the file cuts short
                    is_truncated = packet.is_corrupt
                try:
                    frames = self.decoder.decode(packet if packet.size else None)
                except av.FFmpegError:
                    gap_s += float((packet.duration or 0) * (packet.time_base or 0))
                    continue
                for frame in frames:
                    if frame.pts is not None and self._stream.time_base:
                        time_s = float(frame.pts * self._stream.time_base)
                        jump_s = 0.0 if end_time_s is None else time_s - end_time_s
                        if jump_s > max_jitter_s:  # FFmpeg skipped packets
                            gap_s = jump_s
                        end_time_s = time_s
                    if end_time_s is not None:
                        end_time_s += frame.samples / frame.sample_rate
                    if gap_s:
                        self._log_warning(f"it is damaged at {position_s:.1f} s; skipping that")
                    gap_s = min(gap_s, _MAX_GAP_S)
                    yield DecodedFrame(frame, gap_s)
                    position_s += gap_s + frame.samples / frame.sample_rate
                    gap_s = 0.0
        except av.FFmpegError:
            self._reader.raise_error()
            if not position_s:
                raise
            self._log_warning(f"it cannot be decoded after {position_s:.1f} s")
            return
        is_short = position_s + _DURATION_TOLERANCE_S < (self.declared_duration_s or 0)
        if position_s and not self._wav and (is_truncated or is_short):
            self._log_warning(f"it is truncated: only the first {position_s:.1f} s can be decoded")

    def _open_container(
        self, file: BinaryIO, raw_format: RawFormat | None
    ) -> av.container.InputContainer:
        stream = LookaheadStream(file)
        stream.fill(SIGNATURE_BYTES)
        if not stream.buffer:
            raise AudioError("it is empty")
        options = {"format_whitelist": _DEMUXERS, "protocol_whitelist": "none"}
        source: Any = stream
        demuxer = None
        if raw_format or WAV_SIGNATURE.match(stream.buffer):
            source = self._wav = WavSampleStream(stream, self._log_warning)
            if raw_format and not self._wav.header:
                demuxer = _RAW_DEMUXERS[raw_format.encoding]
                options["sample_rate"] = str(raw_format.sample_rate)
            else:
                demuxer, options["ignore_length"] = "wav", "1"
        elif self._file_size is not None:
            file.seek(0)
            source = file
        elif _needs_seeking(stream):
            if stream.fill(MAX_PIPED_MP4_BYTES + 1):
                raise AudioError(
                    f"MP4 on a pipe is limited to {MAX_PIPED_MP4_BYTES >> 20} MB; pass a path"
                )
            source = io.BytesIO(stream.buffer)
        if source is stream or self._wav:
            options["probesize"] = "32"
            if self._file_size is None:
                options["max_size"] = "1024"  # small packets, so that live audio is not delayed
        self._reader = CallbackReader(source)
        try:
            return av.open(cast("BinaryIO", self._reader), "r", demuxer, options)
        finally:
            self._reader.raise_error()

    def _create_decoder(self, stream: av.AudioStream) -> av.AudioCodecContext:
        decoder: av.AudioCodecContext | None = stream.codec_context
        if decoder is None:
            raise AudioError(
                f"there is no decoder for its sample format ({self._describe_format()})"
            )
        if decoder.channels > MAX_CHANNELS:
            raise AudioError(f"it has {decoder.channels} channels; the limit is {MAX_CHANNELS}")
        if decoder.name == "flac":  # by default it ignores a frame's checksum
            decoder.options = {"err_detect": "crccheck+explode"}
        header = self._wav and self._wav.header
        if header and header.byte_order == "big" and decoder.name.endswith("le"):
            # FFmpeg parses a RIFX header as big-endian, but selects the little-endian decoder.
            swapped = av.CodecContext.create(decoder.name.removesuffix("le") + "be", "r")
            assert isinstance(swapped, av.AudioCodecContext)
            swapped.sample_rate, swapped.layout = decoder.sample_rate, decoder.layout
            return swapped
        return decoder

    def _describe_format(self) -> str:
        if not (header := self._wav and self._wav.header):
            return f"an unknown codec in {self._container.format.long_name}"
        tag = int.from_bytes(header.format_chunk[:2], header.byte_order)
        bits = int.from_bytes(header.format_chunk[14:16], header.byte_order)
        return f"{bits}-bit PCM in WAV" if tag == 1 else f"{bits}-bit WAV, format tag {tag:#06x}"


def _needs_seeking(stream: LookaheadStream) -> bool:
    """An MP4's index may follow its samples, unless `mvex` declares the file fragmented."""
    if stream.buffer[4:8] != b"ftyp":
        return False
    stream.fill(2_048)
    return b"mvex" not in stream.buffer[:2_048]
