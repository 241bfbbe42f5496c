import io
import os
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import streamverify as sv
from streamverify.audio.files import AudioFile, find_audio_files
from streamverify.audio.g711 import encode_mu_law
from tests.audio.builders import Pipe, build_wav, build_wav_frames, clear_ogg_end_flag, convert_file
from tests.support import (
    RATE,
    convert_to_pcm,
    create_silence,
    get_voice,
    read_real_session,
    verify,
)

FFMPEG_OPTIONS = {
    "memo.m4a": "-ar 44100",
    "fragmented.mp4": "-movflags frag_keyframe+empty_moov",
    "browser.webm": "-ar 48000",
    "a.mp3": "-ar 44100 -ac 2",
    "headerless.mp3": "-q:a 4 -write_xing 0",
    "a.ogg": "",
    "a.opus": "",
    "a.flac": "-ar 96000",
    "a.aiff": "",
    "a.caf": "",
    "a.w64": "",
    "a.wma": "",
    "rf64.wav": "-rf64 always",
    "adpcm.wav": "-c:a adpcm_ms",
    "mulaw.wav": "-c:a pcm_mulaw",
    "mulaw.au": "-c:a pcm_mulaw",
    "8-bit.wav": "-c:a pcm_u8 -af volume=2",
    "24-bit.wav": "-c:a pcm_s24le",
    "float.wav": "-c:a pcm_f32le",
    "double.wav": "-c:a pcm_f64le",
    "silent channel.wav": "-af pan=stereo|c1=c0",
    "opposite phase.flac": "-af pan=stereo|c0=c0|c1=-1*c0",
    "surround.wav": "-af pan=7.1|c2=c0",
    "quiet.wav": "-af volume=-20dB",
    "offset.wav": "-af dcshift=0.2",
    "late.wav": "-af adelay=40000",
    "slides.mp4": "-f lavfi -i color=s=16x16:r=0.5:d=16 -c:v mpeg4",
    "Zoë's: voice 1.WAV": "",
}


def read_duration_s(source, **options):
    samples, rate = sv.read_audio(source, **options)
    return samples.size / rate


@pytest.mark.parametrize(("name", "options"), FFMPEG_OPTIONS.items())
def test_each_format_gives_the_clean_decision(model, profiles, wav, caplog, name, options):
    path = convert_file(wav(get_voice("ada", 12)), name, options)
    samples, rate = sv.read_audio(path)
    assert verify(model, profiles["ada"], samples, rate).verdict == "accept"
    assert verify(model, profiles["di"], samples, rate).verdict == "reject"
    for source in (path.read_bytes(), Pipe(path.read_bytes())):
        other_samples, other_rate = sv.read_audio(source)
        assert other_rate == rate
        # On a pipe, FFmpeg cannot tell where an MP3's padding starts.
        assert abs(other_samples.size - samples.size) <= (1_152 if "mp3" in name else 0)
        np.testing.assert_allclose(other_samples[: 11 * rate], samples[: 11 * rate], atol=1e-6)
    assert not [record for record in caplog.records if record.name.endswith("audio.files")]


@pytest.mark.parametrize("codec", ["pcm_mulaw", "pcm_alaw"])
def test_g711_scores_as_linear_pcm_at_its_rate(model, wav, codec):
    """On real speech, because it is a test of accuracy."""
    profiles = {
        name: model.enroll(read_real_session(reader, 0)[: 25 * RATE], RATE)
        for name, reader in {"ada": 5536, "di": 3536}.items()
    }
    clean = convert_file(wav(read_real_session(5536, 1)[: 12 * RATE]), "clean.wav", "-ar 8000")
    coded = convert_file(clean, "call.wav", f"-c:a {codec}")
    for name in ("ada", "di"):
        expected, result = (
            verify(model, profiles[name], *sv.read_audio(p)) for p in (clean, coded)
        )
        assert result.log_bf == pytest.approx(expected.log_bf, abs=1)
        assert (result.verdict == "accept") == (result.log_bf > 0) == (name == "ada")


def test_headerless_g711_defaults_to_8_khz():
    samples = get_voice("ada", 1)
    with AudioFile(Pipe(encode_mu_law(convert_to_pcm(samples))), encoding="mulaw") as file:
        assert file.sample_rate == 8_000
        np.testing.assert_allclose(np.concatenate(list(file)), samples, atol=0.02)


@pytest.mark.parametrize(
    ("name", "options"),
    [(f"a.{suffix}", "") for suffix in ("wav", "flac", "mp3", "webm", "aiff", "caf", "w64")]
    + [("rf64.wav", "-rf64 always"), ("a.m4a", "-movflags faststart")],
)
def test_truncated_file_is_decoded_with_a_warning(ada_wav, caplog, name, options):
    data = convert_file(ada_wav, name, options).read_bytes()
    assert 4.5 < read_duration_s(data[: len(data) * 2 // 3]) < 6
    assert "truncated" in caplog.text


def test_ogg_without_end_flag_is_intact(ada_wav, caplog):
    data = clear_ogg_end_flag(convert_file(ada_wav, "a.opus").read_bytes())
    assert read_duration_s(data) == pytest.approx(8, abs=0.03)
    assert not caplog.text


def test_trailing_tag_is_ignored(ada_wav, caplog):
    data = convert_file(ada_wav, "a.mp3").read_bytes()
    tag = b"LYRICSBEGINLYR00030" + b"la " * 10 + b"000049LYRICS200TAG" + bytes(125)
    np.testing.assert_array_equal(sv.read_audio(data + tag)[0], sv.read_audio(data)[0])
    assert not caplog.text


def test_amr_with_comfort_noise_frames_is_read(caplog):
    speech_frame, comfort_noise_frame, no_data_frame = (
        b"\x3c" + bytes(31),
        b"\x44" + bytes(5),
        b"\x7c",
    )
    frames = (speech_frame * 42 + comfort_noise_frame + no_data_frame * 7) * 4
    assert read_duration_s(b"#!AMR\n" + frames) == pytest.approx(4)


@pytest.mark.parametrize(
    ("suffix", "second_options"),
    [("mp3", ""), ("mp3", "-ar 24000 -ac 2"), ("aac", "-ac 2"), ("aac", "-ar 44100")],
)
def test_concatenated_files_are_read_whole(model, profiles, wav, suffix, second_options):
    first = convert_file(wav(get_voice("ada", 0.5)), f"1.{suffix}", "-b:a 96k")
    second = convert_file(
        wav(get_voice("ada", 11.5, 0.5)), f"2.{suffix}", f"-b:a 96k {second_options}"
    )
    data = first.read_bytes() + second.read_bytes()
    for source in (data, Pipe(data)):
        samples, rate = sv.read_audio(source)
        assert samples.size / rate == pytest.approx(12, abs=0.3)
        assert verify(model, profiles["ada"], samples, rate).verdict == "accept"


@pytest.mark.parametrize("suffix", ["mp3", "flac", "ogg"])
def test_damaged_packet_is_a_gap(ada_wav, caplog, suffix):
    data = bytearray(convert_file(ada_wav, f"a.{suffix}").read_bytes())
    data[len(data) // 2 : len(data) // 2 + 400] = b"\x55" * 400
    with AudioFile(data) as file:
        chunks = list(file.read_chunks())
    assert sum(chunk.dropped_samples > 0 for chunk in chunks) == 1
    assert "damaged at" in caplog.text
    assert read_duration_s(data) == pytest.approx(8, abs=0.2)


def test_default_track_is_selected(wav):
    first, second = wav(get_voice("ben", 3), "1.wav"), wav(get_voice("ada", 2), "2.wav")
    options = f"-i {second} -map 0 -map 1 -c copy -disposition:0 0 -disposition:1 default"
    samples, _ = sv.read_audio(convert_file(first, "tracks.mka", options))
    np.testing.assert_array_equal(samples, sv.read_audio(second)[0])


WAV_BUILDERS = {
    **{
        f"declared size {size:#x}": lambda samples, size=size: build_wav(samples, size)
        for size in (0, 4_096, 0x7FFFF000, 0x80000000, 0xFFFFFFFF)
    },
    "big-endian": lambda samples: build_wav(samples, byte_order=">"),
    "frames": build_wav_frames,
    "frames that overstate their size": lambda samples: build_wav_frames(samples, 256, 1_024),
    "frames with metadata": lambda samples: b"LIST\4\0\0\0INFO".join(
        map(build_wav, np.split(samples, 10))
    ),
    "trailing metadata": lambda samples: build_wav(samples) + b"id3 \0\0\1\0" + b"\x7f" * 65_536,
}


@pytest.mark.parametrize("read_size", [None, 7, 4_093])
@pytest.mark.parametrize("variant", WAV_BUILDERS)
def test_wav_variants_give_exactly_their_samples(caplog, variant, read_size):
    samples = get_voice("ada", 1)
    data = WAV_BUILDERS[variant](samples)
    result, rate = sv.read_audio(Pipe(data, read_size) if read_size else data)
    np.testing.assert_array_equal(result * 32768, convert_to_pcm(samples))
    assert (rate, caplog.text) == (RATE, "")


@pytest.mark.parametrize("raw_samples", [0, 100])
def test_wav_headers_in_raw_input_are_removed(raw_samples):
    samples = get_voice("ada", 1)
    data = convert_to_pcm(samples[:raw_samples]).tobytes() + build_wav_frames(samples[raw_samples:])
    with AudioFile(Pipe(data), raw_rate=RATE) as file:
        np.testing.assert_array_equal(np.concatenate(list(file)) * 32768, convert_to_pcm(samples))


def test_appended_wav_in_another_format_is_not_misread(caplog):
    samples = get_voice("ada", 1)
    assert read_duration_s(build_wav(samples) + build_wav(samples, rate=8_000)) == 1
    assert "another format" in caplog.text


def test_pipe_that_claims_to_be_seekable_is_not_rewound():
    class WindowsPipe(io.FileIO):
        def seekable(self):
            return True

    reader, writer = os.pipe()
    with os.fdopen(writer, "wb") as file:
        file.write(build_wav(get_voice("ada", 1)))
    with WindowsPipe(reader) as pipe:
        assert read_duration_s(pipe) == 1


@pytest.mark.parametrize(
    ("error", "expected"),
    [(KeyboardInterrupt, KeyboardInterrupt), (EOFError, sv.AudioError), (OSError, sv.AudioError)],
)
def test_exception_in_read_is_not_the_end_of_the_file(error, expected):
    class FailingPipe(Pipe):
        def read(self, size):
            if data := super().read(size):
                return data
            raise error

    with pytest.raises(expected):
        sv.read_audio(FailingPipe(build_wav(get_voice("ada", 3), declared_size=0)))


def test_channels_with_different_speakers(wav, caplog):
    left = np.concatenate([get_voice("ada", 3), create_silence(3)])
    right = np.concatenate([create_silence(3), get_voice("ben", 3)])
    path = wav(np.stack([left, right], axis=1))
    for channel, expected in ((1, left), (2, right)):
        np.testing.assert_allclose(sv.read_audio(path, channel=channel)[0], expected, atol=1e-4)
    sv.read_audio(wav(np.stack([left + right, np.roll(left + right, 9) / 3], axis=1), "room.wav"))
    assert not caplog.text
    sv.read_audio(path)
    assert caplog.text.count("different speakers") == 1
    for channel in (0, 3):
        with pytest.raises(sv.AudioError, match="channels are 1 to 2"):
            sv.FileSource(path, channel=channel)


def test_invalid_input_names_its_cause(wav, tmp_path):
    (tmp_path / "notes.wav").write_text("not audio\n" * 100)
    (tmp_path / "list.wav").write_text(f"ffconcat version 1.0\nfile {wav(get_voice('ada')).name}\n")
    late_nan = np.concatenate([get_voice("ada", 20), [np.nan]])
    for source, message in (
        (b"", "empty"),
        (tmp_path / "notes.wav", "not audio"),
        (tmp_path / "list.wav", "not audio"),
        (tmp_path / "missing.wav", "No such file"),
        (tmp_path, "directory"),
        (wav(late_nan, "nan.wav", subtype="FLOAT"), "NaN"),
        (wav(get_voice("ada") * 32768, "scale.wav", subtype="FLOAT"), "scale"),
        (wav(create_silence(1), "slow.wav", rate=100), "rate"),
        (wav(create_silence(0), "header.wav"), "no samples"),
        (build_wav(get_voice("ada", 1))[:30], "header"),
        (build_wav(get_voice("ada", 1), bits=40), "40-bit PCM"),
        (build_wav(np.zeros((1_000, 65))), "65 channels; the limit is 64"),
        (io.StringIO("text"), "got StringIO"),
        (np.zeros((3, 2)), r"got ndarray shaped \(3, 2\)"),
    ):
        with pytest.raises(sv.AudioError, match=message):
            sv.FileSource(source)


def test_length_limit_is_checked_before_decoding(wav):
    path = wav(create_silence(600), "long.flac")
    tracemalloc.start()
    with pytest.raises(sv.AudioError, match="limit of 500 s"):
        sv.read_audio(path, max_s=500)
    peak_bytes = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak_bytes < 2 << 20
    with pytest.raises(sv.AudioError, match="limit of 1 s"):
        sv.read_audio(Pipe(build_wav(create_silence(2))), max_s=1)


def test_symbolic_links_yield_each_file_once(wav, tmp_path):
    expected = [wav(create_silence(0.1), name) for name in ("ada/1.wav", "ada/more/2.wav")]
    wav(create_silence(0.1), "ben/1.wav")
    for link, target in {"loop": ".", "more/back": "..", "up": "..", "copy.wav": "1.wav"}.items():
        (tmp_path / "ada" / link).symlink_to(target)
    assert find_audio_files(tmp_path / "ada") == expected


@given(edits=st.lists(st.tuples(st.integers(0, 60), st.integers(0, 255)), min_size=1, max_size=4))
def test_corrupted_header_gives_samples_or_an_audio_error(edits):
    data = bytearray(build_wav(np.zeros(2_048)))
    for index, value in edits:
        data[index] = value
    try:
        samples, rate = sv.read_audio(data)
    except sv.AudioError:
        return
    assert np.isfinite(samples).all()
    assert 8_000 <= rate <= 192_000
