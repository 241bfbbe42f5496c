"""Drawing recording conditions: a room, noise, a microphone, a telephone codec and a channel."""

from collections.abc import Sequence
from typing import NamedTuple

from numpy.random import Generator

from streamverify.augmentation import acoustics
from streamverify.augmentation.channels import Channel, draw_channel
from streamverify.augmentation.effects.codecs import apply_telephone_codec
from streamverify.augmentation.signals import add_noise, choose, convolve, set_level
from streamverify.common.arrays import Floats

_TELEPHONE_CODECS = ("ULAW", "GSM610")
_SIMULATED_ROOM_COUNT, _SIMULATED_NOISE_COUNT = 400, 40


class Augmentation(NamedTuple):
    """One location and device. Each recording gets its own position and excerpt of the noise."""

    room: Sequence[Floats] = ()
    noise: Floats | None = None
    snr_db: float = 20.0
    microphone: Floats | None = None
    drive: float = 0.0
    codec: str | None = None
    channel: Channel | None = None

    def apply(self, samples: Floats, rng: Generator) -> Floats:
        if self.room:
            samples = convolve(samples, choose(self.room, rng))
        if self.noise is not None:
            samples = add_noise(samples, self.noise, self.snr_db, rng)
        if self.microphone is not None:
            samples = convolve(samples, self.microphone)
        if self.drive:
            samples = acoustics.saturate(samples, self.drive)
        if self.codec:
            samples = apply_telephone_codec(samples, self.codec)
        if self.channel:
            samples = self.channel.apply(samples, rng)
        return set_level(samples)


class Augmenter:
    """Draws augmentations from recorded RIRs, noise and music, and from simulated ones."""

    def __init__(
        self,
        rooms: Sequence[Sequence[Floats]],
        noises: Sequence[Floats],
        rng: Generator,
        music: Sequence[Floats] = (),
    ) -> None:
        self.recorded_noises, self.recorded_music = list(noises), list(music)
        self._measured_rooms = [[rir[: acoustics.RIR_SAMPLES] for rir in room] for room in rooms]
        self._simulated_rooms = [acoustics.draw_room(rng) for _ in range(_SIMULATED_ROOM_COUNT)]
        self._simulated_noises = [
            acoustics.draw_colored_noise(rng) for _ in range(_SIMULATED_NOISE_COUNT)
        ]

    def draw_room(self, rng: Generator) -> Sequence[Floats]:
        is_measured = self._measured_rooms and rng.random() < 0.25
        return choose(self._measured_rooms if is_measured else self._simulated_rooms, rng)

    def draw_noise(self, rng: Generator) -> Floats:
        is_recorded = self.recorded_noises and rng.random() < 0.65
        return choose(self.recorded_noises if is_recorded else self._simulated_noises, rng)

    def draw_home(self, rng: Generator) -> Augmentation:
        """A room, noise and a cheap microphone."""
        return Augmentation(
            room=self.draw_room(rng),
            noise=self.draw_noise(rng),
            snr_db=rng.uniform(12, 30),
            microphone=acoustics.draw_microphone(rng),
        )

    def draw_call(self, rng: Generator) -> Augmentation:
        """A telephone call."""
        ripple_db = list(rng.normal(0, 4, rng.integers(4, 14)))
        return Augmentation(
            room=self.draw_room(rng) if rng.random() < 0.2 else (),
            noise=self.draw_noise(rng),
            snr_db=rng.uniform(12, 40),
            microphone=acoustics.design_microphone(
                rng.uniform(100, 350), rng.uniform(3_200, 4_000), ripple_db
            ),
            drive=rng.uniform(0.05, 0.6) if rng.random() < 0.3 else 0.0,
            codec=choose(_TELEPHONE_CODECS, rng),
        )

    def draw_ordinary(self, rng: Generator) -> Augmentation:
        """A call, or any subset of a home's parts."""
        if rng.random() < 0.2:
            return self.draw_call(rng)
        return Augmentation(
            room=self.draw_room(rng) if rng.random() < 0.6 else (),
            noise=self.draw_noise(rng) if rng.random() < 0.7 else None,
            snr_db=rng.uniform(6, 30),
            microphone=acoustics.draw_microphone(rng) if rng.random() < 0.6 else None,
            drive=rng.uniform(0.05, 0.6) if rng.random() < 0.05 else 0.0,
        )

    def draw_unusual(self, rng: Generator) -> Augmentation:
        """A random channel of the fitting families, in a home one time in five."""
        location = self.draw_home(rng) if rng.random() < 0.2 else Augmentation()
        return location._replace(channel=draw_channel(rng, music=self.recorded_music))
