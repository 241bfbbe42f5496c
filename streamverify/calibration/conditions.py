"""The recording conditions in which the false-accept rate must hold."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from numpy.random import Generator

from streamverify.augmentation.augmenter import Augmentation, Augmenter
from streamverify.calibration.sessions import Session
from streamverify.evaluation.corpus import group_by

type _Draw = Callable[[Generator], Augmentation]

_UNCHANGED, _MU_LAW = Augmentation(), Augmentation(codec="ULAW")
_CHANNEL_RATE_FACTOR = 0.7
MIN_BAND_SESSIONS = 10  # a few sessions that fall in the other band do not make a condition


class Condition(NamedTuple):
    name: str
    weight: float  # in the fusion's loss
    # Where each batch has other equipment, the pooled rate is set this much lower than the
    # requested one, so that the worse equipment keeps that rate too.
    rate_factor: float = 1.0
    is_shared_equipment: bool = False  # real, not simulated


class Batch(NamedTuple):
    """How to record one group of speakers, who are all tried against each other."""

    condition: Condition
    sessions: Sequence[Session]  # to draw the group from
    speaker_count: int
    draw_enrollment: _Draw
    draw_test: _Draw
    test_lengths_s: Sequence[float] = (36,)


def draw_batches(
    sessions: Sequence[Session], augmenter: Augmenter, rng: Generator
) -> Iterator[Batch]:
    """One round: each equipment as recorded, and simulations on the first wide-band one."""
    groups = group_by(sessions, lambda session: (session.equipment, session.band))
    groups = {key: group for key, group in groups.items() if len(group) >= MIN_BAND_SESSIONS}
    wide_groups = [groups[key] for key in sorted(groups) if key[1] == "wide"]
    for (equipment, band), group in groups.items():
        # Real calls weigh as much as the narrow band's simulated conditions together.
        weight = 4.0 if band == "narrow" else 2.0
        condition = Condition(f"{equipment or 'as recorded'}, {band}", weight, 1, bool(equipment))
        # Without wide-band speech there are no simulations, so these batches take their place.
        for _ in range(1 if wide_groups else 4):
            yield Batch(condition, group, 24, _fix(_UNCHANGED), _fix(_UNCHANGED))
        if not wide_groups or group is not wide_groups[0]:
            weight, batch_count = (0.7, 3) if wide_groups else (4, 32)
            condition = Condition("shared channel on other equipment", weight, _CHANNEL_RATE_FACTOR)
            for _ in range(batch_count):
                yield _share(condition, group, augmenter.draw_unusual(rng), 8, (6, 6, 12, 30))
    if wide_groups:
        yield from _draw_simulations(wide_groups[0], augmenter, rng)


def _draw_simulations(
    sessions: Sequence[Session], augmenter: Augmenter, rng: Generator
) -> Iterator[Batch]:
    home, call = augmenter.draw_home, augmenter.draw_call
    condition = Condition("another room", 1.5)
    yield Batch(condition, sessions, 20, _draw_sometimes(home, 0.4), _draw_sometimes(home, 0.85))
    yield Batch(Condition("call", 1), sessions, 16, _draw_sometimes(call, 0.5), call)
    for _ in range(4):
        yield _share(Condition("shared device", 8), sessions, home(rng), 16, (12, 36, 36))
    narrow_device = home(rng)._replace(codec="ULAW") if rng.random() < 0.7 else _MU_LAW
    yield _share(Condition("shared 8 kHz device", 1), sessions, narrow_device, 16, (12, 36))
    for _ in range(64):
        condition = Condition("shared channel", 9, _CHANNEL_RATE_FACTOR)
        yield _share(condition, sessions, augmenter.draw_unusual(rng), 8, (6, 6, 12, 30))
    condition = Condition("channel on one side", 0.3)
    yield Batch(condition, sessions, 10, augmenter.draw_unusual, _fix(_UNCHANGED), (8,))
    yield Batch(condition, sessions, 10, _fix(_UNCHANGED), augmenter.draw_unusual, (8,))


def _share(
    condition: Condition,
    sessions: Sequence[Session],
    augmentation: Augmentation,
    speaker_count: int,
    test_lengths_s: Sequence[float],
) -> Batch:
    draw = _fix(augmentation)
    return Batch(condition, sessions, speaker_count, draw, draw, test_lengths_s)


def _fix(augmentation: Augmentation) -> _Draw:
    return lambda _: augmentation


def _draw_sometimes(draw: _Draw, probability: float) -> _Draw:
    return lambda rng: draw(rng) if rng.random() < probability else _UNCHANGED
