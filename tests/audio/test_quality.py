import numpy as np
import pytest

from streamverify.audio.quality import QualityMeter, measure_quality
from tests.support import RATE, convert_to_pcm, get_voice


def create_noise(level, size):
    return np.random.default_rng(0).normal(0, level, size)


@pytest.mark.parametrize(
    ("distort", "expected"),
    [
        (lambda speech: speech, ()),
        (lambda speech: 0 * speech, ("all_zero",)),
        (lambda speech: create_noise(1e-5, speech.size), ("silent",)),
        (lambda speech: speech / 100, ("quiet",)),
        (lambda speech: speech + create_noise(speech.std(), speech.size), ("noisy",)),
        (lambda speech: create_noise(0.2, speech.size), ("noisy",)),
        (lambda speech: (speech * 30).clip(-1, 1), ("clipping",)),
        (lambda speech: (speech * 30).clip(-1, 1) / 4, ("clipping",)),
        (lambda speech: convert_to_pcm(speech).byteswap(), ("byte_swapped",)),
    ],
)
def test_each_fault_is_named(distort, expected):
    assert measure_quality(distort(get_voice("ada")), RATE).causes == expected


def test_square_wave_is_clipping_and_not_byte_swapped():
    assert measure_quality(np.sign(get_voice("ada")), RATE).causes[0] == "clipping"


def test_meter_agrees_with_the_whole_recording():
    samples, meter = get_voice("ada"), QualityMeter(RATE)
    for chunk in np.array_split(samples, 501):
        meter.feed(chunk)
    assert meter.get_quality() == measure_quality(samples, RATE)
