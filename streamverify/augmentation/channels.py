"""Random channels: what equipment and software do to every recording that passes through them.

Apply one channel to many speakers, so that a shared channel is no evidence of identity.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from streamverify.augmentation.effects import (
    Effect,
    additive,
    capture,
    codecs,
    dynamics,
    filters,
    nonlinear,
    timing,
)
from streamverify.augmentation.signals import choose, set_level
from streamverify.common.arrays import Floats

type Families = Mapping[str, Callable[[Generator], Effect]]

FITTING_FAMILIES: Families = {
    "band_edges": filters.draw_band_edges,
    "equalizer": filters.draw_equalizer,
    "peaks": filters.draw_peaks,
    "notches": filters.draw_notches,
    "comb": filters.draw_comb,
    "tones": additive.draw_tones,
    "hum": additive.draw_hum,
    "band_noise": additive.draw_band_noise,
    "music": additive.draw_music,
    "ticks": additive.draw_ticks,
    "clipping": nonlinear.draw_clipping,
    "waveshaper": nonlinear.draw_waveshaper,
    "filtered_distortion": nonlinear.draw_filtered_distortion,
    "quantization": nonlinear.draw_quantization,
    "gate": dynamics.draw_gate,
    "gain_control": dynamics.draw_gain_control,
    "denoiser": dynamics.draw_denoiser,
    "spectral_warp": dynamics.draw_spectral_warp,
    "spectral_smearing": dynamics.draw_spectral_smearing,
    "speed": timing.draw_speed,
    "pitch_shift": timing.draw_pitch_shift,
    "amplitude_modulation": timing.draw_amplitude_modulation,
    "frequency_shift": timing.draw_frequency_shift,
    "resampling": capture.draw_resampling,
    "dropouts": capture.draw_dropouts,
    "buffer_fault": capture.draw_buffer_fault,
    "transform_codec": codecs.draw_transform_codec,
    "opus": codecs.draw_opus,
    "telephone_codec": codecs.draw_telephone_codec,
}
# Never used in training or calibration, so that they measure what generalizes.
HELD_OUT_FAMILIES: Families = {
    "resonator": filters.draw_resonator,
    "crackle": additive.draw_crackle,
    "slew_limit": nonlinear.draw_slew_limit,
    "vocoder": dynamics.draw_vocoder,
    "flutter": timing.draw_flutter,
    "flanger": timing.draw_flanger,
    "sample_reordering": capture.draw_sample_reordering,
    "jitter": timing.draw_jitter,
    "frame_reversal": capture.draw_frame_reversal,
    "median_filter": capture.draw_median_filter,
    "legacy_codec": codecs.draw_legacy_codec,
}


class Channel(NamedTuple):
    """Effects in series. The output's length may differ from the input's."""

    families: tuple[str, ...]
    effects: tuple[Effect, ...]

    def apply(self, samples: Floats, rng: Generator) -> Floats:
        for effect in self.effects:
            samples = effect(set_level(samples), rng)
        return set_level(np.asarray(samples, np.float32))


def draw_channel(
    rng: Generator, family: str | None = None, music: Sequence[Floats] = ()
) -> Channel:
    """One effect of `family`, or by default one to three effects of the FITTING_FAMILIES.

    >>> rng = np.random.default_rng(0)
    >>> channel = draw_channel(rng, "clipping")
    >>> channel.apply(rng.standard_normal(16_000, np.float32), rng).shape
    (16000,)
    """
    families = {**FITTING_FAMILIES, **HELD_OUT_FAMILIES}
    families["music"] = lambda rng: additive.draw_music(rng, music)
    if family:
        names = [family]
    else:
        effect_count = choose([1, 1, 1, 1, 2, 2, 2, 3], rng)
        names = rng.choice(list(FITTING_FAMILIES), effect_count, replace=False).tolist()
    return Channel(tuple(names), tuple(families[name](rng) for name in names))
