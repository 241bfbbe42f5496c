"""Reading files, pipes and encoded bytes as mono float32 chunks."""

import io
import logging
import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from itertools import chain
from pathlib import Path
from typing import BinaryIO, Self

import av
import numpy as np

from streamverify.audio.channels import ChannelSeparationDetector
from streamverify.audio.decoder import Encoding, validate_encoding
from streamverify.audio.samples import (
    MAX_CHUNK_S,
    ChannelMixer,
    Chunk,
    convert_to_float,
    validate_sample_rate,
)
from streamverify.audio.track import AudioTrack, DecodedFrame, RawFormat, is_seekable
from streamverify.common.arrays import Floats
from streamverify.errors import AudioError

LIVE_CHUNK_S = 0.04
FILE_CHUNK_S = 4.0
AUDIO_SUFFIXES = frozenset(
    ".3ga .3gp .aac .ac3 .aif .aifc .aiff .amr .ape .au .caf .flac .m4a .m4b .mka .mp3 .mp4 .oga "
    ".ogg .opus .rf64 .sph .w64 .wav .wave .webm .wma .wv".split()
)
_G711_RATE = 8_000
_MAX_CHUNK_VALUES = 1 << 21  # samples times channels
_MAX_WARNINGS = 3

type FileInput = str | os.PathLike[str] | bytes | bytearray | memoryview | BinaryIO

_log = logging.getLogger(__name__)


class AudioFile:
    """Iterates once over the mono float32 chunks of a path, a binary stream or encoded bytes.

    `raw_rate` or `encoding` declares headerless mono samples. `channel` selects one channel,
    counting from 1, in place of the mix. Damage is skipped, and logged as a warning.
    """

    def __init__(
        self,
        source: FileInput,
        *,
        raw_rate: int | None = None,
        encoding: Encoding | None = None,
        channel: int | None = None,
        chunk_s: float = FILE_CHUNK_S,
    ) -> None:
        self.name = str(source) if isinstance(source, str | os.PathLike) else "the audio"
        self._channel, self._warning_count = channel, 0
        with self._translate_errors(), ExitStack() as self._resources:
            raw_format = _get_raw_format(raw_rate, encoding)
            file = self._open_binary(source)
            self.is_live = not is_seekable(file)
            self._chunk_s = min(chunk_s, LIVE_CHUNK_S) if self.is_live else chunk_s
            self._open_track(file, raw_format)
            if self._track.decoder.name.startswith("pcm_f") and not self.is_live:
                # Find a NaN or a wrong scale now: a verifier may decide before it reaches one.
                for _ in self._convert_frames():
                    pass
                self._open_track(file, raw_format)
            resources = self._resources.pop_all()
        self._resources = resources
        self.declared_duration_s = self._track.declared_duration_s

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[Floats]:
        """Yield samples, with silence in place of any that could not be decoded."""
        for chunk in self.read_chunks():
            if chunk.dropped_samples:
                yield np.zeros(chunk.dropped_samples, np.float32)
            yield chunk.samples

    def close(self) -> None:
        self._resources.close()

    def read_chunks(self) -> Iterator[Chunk]:
        mixer, detector = ChannelMixer(), ChannelSeparationDetector(self.sample_rate)
        with self._translate_errors():
            for chunk in self._convert_frames():
                samples = self._select_channel(chunk.samples)
                if samples.shape[1] > 1 and not detector.is_separated:
                    detector.feed(samples)
                    if detector.is_separated:
                        _log.warning(
                            "%s: its channels hold different speakers, and are being mixed; "
                            "select one channel",
                            self.name,
                        )
                yield chunk._replace(samples=np.ascontiguousarray(mixer.mix(samples)))

    def _open_binary(self, source: FileInput) -> BinaryIO:
        if isinstance(source, str | os.PathLike):
            return self._resources.enter_context(Path(source).open("rb", buffering=0))
        if isinstance(source, bytes | bytearray | memoryview):
            return io.BytesIO(source)
        if isinstance(source, io.TextIOBase) or not hasattr(source, "read"):
            shape = f" shaped {source.shape}" if hasattr(source, "shape") else ""
            raise AudioError(
                f"expected a path, bytes or a binary file, got {type(source).__name__}{shape}"
            )
        return source

    def _open_track(self, file: BinaryIO, raw_format: RawFormat | None) -> None:
        self._track = AudioTrack(file, raw_format, self._log_warning)
        self._resources.callback(self._track.close)
        frames = self._track.decode_frames()
        # Headers can be wrong about the rate, as with HE-AAC. The first frame cannot.
        if (first := next(frames, None)) is None:
            raise AudioError("it holds no samples")
        self.sample_rate = validate_sample_rate(first.frame.sample_rate)
        self._select_channel(np.empty((0, first.frame.layout.nb_channels), np.float32))
        self._frames: Iterator[DecodedFrame] = chain([first], frames)

    def _convert_frames(self) -> Iterator[Chunk]:
        """Yield (samples, channels) chunks at `sample_rate`. No chunk spans a gap."""
        resampler: av.AudioResampler | None = None
        current_format, dropped_count = None, 0

        def resample(frame: av.AudioFrame | None) -> Iterator[Chunk]:
            nonlocal dropped_count
            for output in resampler.resample(frame) if resampler else ():
                samples = output.to_ndarray().reshape(output.samples, -1)
                yield Chunk(convert_to_float(samples, self.sample_rate), dropped_count)
                dropped_count = 0

        for decoded in self._frames:
            frame, gap_s = decoded.frame, decoded.gap_s
            frame_format = frame.sample_rate, frame.format.name, frame.layout.name
            if gap_s or frame_format != current_format:
                yield from resample(None)
                validate_sample_rate(frame.sample_rate)
                chunk_samples = min(
                    round(self._chunk_s * self.sample_rate),
                    _MAX_CHUNK_VALUES // frame.layout.nb_channels,
                )
                resampler = av.AudioResampler("flt", None, self.sample_rate, chunk_samples)
                current_format = frame_format
                dropped_count += round(gap_s * self.sample_rate)
            yield from resample(frame)
        yield from resample(None)

    def _select_channel(self, samples: Floats) -> Floats:
        if self._channel is None:
            return samples
        if self._channel not in range(1, samples.shape[1] + 1):
            raise AudioError(
                f"it has no channel {self._channel!r}; its channels are 1 to {samples.shape[1]}"
            )
        return samples[:, self._channel - 1 : self._channel]

    def _log_warning(self, message: str) -> None:
        self._warning_count += 1
        if self._warning_count <= _MAX_WARNINGS:
            _log.warning("%s: %s", self.name, message)

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except AudioError as error:
            raise AudioError(f"{self.name}: {error}") from error
        except (av.FFmpegError, ValueError) as error:
            raise AudioError(f"{self.name}: not audio in a known format, or damaged") from error
        except (EOFError, OSError) as error:
            cause = getattr(error, "strerror", None) or error
            raise AudioError(f"{self.name}: {cause}") from error


def read_audio(
    source: FileInput,
    *,
    max_s: float = MAX_CHUNK_S,
    raw_rate: int | None = None,
    encoding: Encoding | None = None,
    channel: int | None = None,
) -> tuple[Floats, int]:
    """Return a whole recording as mono float32 samples, with its sample rate.

    `source` is a path, the bytes of a file, or a binary file object, seekable or not.
    `AudioFile` describes the other parameters.
    """
    with AudioFile(source, raw_rate=raw_rate, encoding=encoding, channel=channel) as file:
        buffer = bytearray()  # grows in place, where concatenation would double the peak memory
        duration_s = (file.declared_duration_s or 0) - 1  # less any encoder padding
        chunks = iter(file)
        while duration_s <= max_s:
            if (chunk := next(chunks, None)) is None:
                return np.frombuffer(buffer, np.float32), file.sample_rate
            buffer += chunk.data
            duration_s = len(buffer) / chunk.itemsize / file.sample_rate
        raise AudioError(f"{file.name}: longer than the limit of {max_s:g} s")


def find_audio_files(directory: Path) -> list[Path]:
    """Return the recordings below `directory` in name order, each once however it is linked.

    Hidden entries, such as `._a.wav`, and links to a directory that contains `directory`, are
    skipped.
    """
    root = directory.resolve()
    visited, paths = {root, *root.parents}, []

    def mark_visited(path: Path) -> bool:
        resolved = Path(os.path.realpath(path))
        is_new = resolved not in visited and not path.name.startswith(".")
        if is_new:
            visited.add(resolved)
        return is_new

    for parent, subdirectories, names in os.walk(directory, followlinks=True):
        subdirectories[:] = [n for n in sorted(subdirectories) if mark_visited(Path(parent, n))]
        files = (Path(parent, name) for name in sorted(names))
        paths += [f for f in files if f.suffix.lower() in AUDIO_SUFFIXES and mark_visited(f)]
    return sorted(paths)


def _get_raw_format(raw_rate: int | None, encoding: Encoding | None) -> RawFormat | None:
    if raw_rate is None and encoding is None:
        return None
    encoding = validate_encoding(encoding or "pcm16")
    if raw_rate is None and encoding == "pcm16":
        raise AudioError("headerless pcm16 needs a sample rate")
    return RawFormat(validate_sample_rate(_G711_RATE if raw_rate is None else raw_rate), encoding)
