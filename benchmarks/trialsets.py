"""Build the trial sets as audio files and Kaldi lists, from the speech directory or LibriSpeech.

Each set is a directory with `enroll/`, `test/` and `trials`. An id is `group/speaker/session[-n]`;
only recordings of one group, which share a location or a channel, meet in a trial.
"""

import argparse
import dataclasses
from collections import Counter
from functools import partial
from pathlib import Path

import numpy as np
import soundfile

from benchmarks.channels import NAMED_CHANNELS
from benchmarks.common import HELD_OUT, SPEECH, WORK, group_sessions
from streamverify.augmentation import acoustics
from streamverify.augmentation.augmenter import Augmentation
from streamverify.augmentation.channels import HELD_OUT_FAMILIES, Channel, draw_channel
from streamverify.augmentation.files import read_rooms, read_sounds, select_files
from streamverify.augmentation.signals import resample
from streamverify.evaluation.corpus import group_by, read_corpus
from streamverify.features.grid import SAMPLE_RATE as RATE

HOME_COUNT = 4
CLEAN = Augmentation()
# Like `session`, with other seconds of enrolment and of test.
LENGTH_SETS = {
    f"enrol-{enrollment_s}s-test-{test_s}s": (enrollment_s, test_s)
    for enrollment_s, test_s in ((20, 1), (20, 2), (20, 5), (20, 10), (5, 3), (10, 3), (60, 3))
}
STUDIO_SETS = ("actors", "an4")
CHANNEL_SETS = tuple(f"channel-{name}" for name in NAMED_CHANNELS)
HELD_OUT_SETS = tuple(f"held-out-{family}" for family in HELD_OUT_FAMILIES)
SHORT_SETS = ("short-household", "short-channels")  # 2 s on each side


@dataclasses.dataclass
class Session:
    speaker: str
    name: str
    sex: str
    samples: np.ndarray

    def get_segment(self, start_s, length_s):
        """None where the session is too short."""
        segment = self.samples[round(start_s * RATE) : round((start_s + length_s) * RATE)]
        return segment if segment.size == round(length_s * RATE) else None

    def get_segments(self, length_s, count, start_s=0):
        total = int((self.samples.size / RATE - start_s) // length_s)
        indices = np.unique(np.linspace(0, total - 1, count).round()) if total > 0 else []
        return [self.get_segment(start_s + index * length_s, length_s) for index in indices]


def read_sessions(librispeech=None):
    if librispeech is None:
        sessions = group_sessions("dev")
    else:
        lines = (librispeech.parent / "SPEAKERS.TXT").read_text().splitlines()
        sexes = dict(line.replace(" ", "").split("|")[:2] for line in lines if line[:1] != ";")
        labelled = [dataclasses.replace(r, sex=sexes[r.speaker]) for r in read_corpus(librispeech)]
        sessions = group_by(labelled, lambda recording: (recording.speaker, recording.session))
    return [
        Session(*key, files[0].sex, np.concatenate([file.read() for file in files])[: 140 * RATE])
        for key, files in sessions.items()
    ]


class Locations:
    """The rooms and noises held out of training; simulated ones without the speech directory."""

    def __init__(self, rng):
        self.rng = rng
        if SPEECH.is_dir():
            self.rooms = read_rooms(select_files(SPEECH / "rooms", HELD_OUT, matching=True))
            self.noises = read_sounds(select_files(SPEECH / "noise", HELD_OUT, matching=True))
        else:
            self.rooms = [acoustics.draw_room(rng) for _ in range(8)]
            self.noises = [acoustics.draw_colored_noise(rng) for _ in range(5)]

    def draw_room(self):
        responses = [response for room in self.rooms for response in room]
        return Augmentation(responses, self.noises[self.rng.integers(len(self.noises))], 15)

    def get_home(self, index):
        rooms = [room for room in self.rooms if len(room) > 2]  # those with several positions
        room, noise = rooms[index % len(rooms)], self.noises[index % len(self.noises)]
        return Augmentation(room, noise, 20, acoustics.design_microphone(150, 6_000))


class TrialSet:
    def __init__(self, name, rng):
        self.directory, self.rng = WORK / name, rng
        self.members = {"enroll": [], "test": []}

    def add(self, side, session, samples, augmentation=CLEAN, group="any", rate=RATE):
        if samples is None:
            return
        name = f"{group}/{session.speaker}/{session.name}"
        name += f"-{len(self.members[side])}" if side == "test" else ""
        path = self.directory / side / f"{name}.wav"
        path.parent.mkdir(parents=True, exist_ok=True)
        recorded = resample(augmentation.apply(samples, self.rng), RATE, rate)
        soundfile.write(path, recorded.clip(-1, 1), rate)
        self.members[side].append((name, group, session))

    def write(self, same_session=False):
        lines = []
        for enrollment_id, group, target in self.members["enroll"]:
            for test_id, test_group, test in self.members["test"]:
                is_target = target.speaker == test.speaker
                if group != test_group or target.sex != test.sex:
                    continue
                if not is_target or (target.name == test.name) == same_session:
                    label = "target" if is_target else "nontarget"
                    lines.append(f"{enrollment_id} {test_id} {label}\n")
        (self.directory / "trials").write_text("".join(lines))
        target_count = sum(line.endswith(" target\n") for line in lines)
        print(f"{self.directory.name}: {target_count} target trials of {len(lines)}", flush=True)


def build_clean_enrollments(name, sessions, rng, enrollment_s, test_s, count, draw=lambda: CLEAN):
    trials = TrialSet(name, rng)
    for session in sessions:
        trials.add("enroll", session, session.get_segment(0, enrollment_s))
        for segment in session.get_segments(test_s, count):
            trials.add("test", session, segment, draw())
    trials.write()


def build_shared_homes(name, sessions, locations, test_s, count, enrollment_s=20):
    trials = TrialSet(name, locations.rng)
    for session in sessions:
        segments = session.get_segments(test_s, count * HOME_COUNT)
        for index in range(HOME_COUNT):
            home, group = locations.get_home(index), f"home{index}"
            trials.add("enroll", session, session.get_segment(index * 5, enrollment_s), home, group)
            for segment in segments[index::HOME_COUNT]:
                trials.add("test", session, segment, home, group)
    trials.write()


def build_phone_calls(rng):
    trials, call_counts = TrialSet("phone", rng), Counter()
    for (speaker, call), files in group_sessions("phone").items():
        call_counts[speaker] += 1
        if call_counts[speaker] > 4:
            continue
        segments = {file.path.stem: file.read() for file in files}
        session = Session(speaker, call, files[0].sex, np.concatenate(list(segments.values())))
        trials.add("enroll", session, session.samples, rate=8_000)
        for name, segment in segments.items():
            if "sentence" in name and segment.size >= 3 * RATE:
                trials.add("test", session, segment[: 5 * RATE], rate=8_000)
    trials.write()


def build_mismatch_levels(sessions, rng):
    """The paper's three conditions: 100 s of enrolment, and a later 30 s as the test."""
    for name in ("same-chapter", "other-chapter", "other-handset"):
        trials = TrialSet(name, rng)
        for session in sessions:
            trials.add("enroll", session, session.get_segment(0, 100))
            for segment in session.get_segments(30, 3, 100 if name == "same-chapter" else 0):
                if name == "other-handset":
                    segment = acoustics.apply_carbon_handset(segment)
                trials.add("test", session, segment)
        trials.write(same_session=name == "same-chapter")


def build_studio_sets():
    """Real shared equipment. AN4 has one session per speaker, which its target trials share."""
    actors, an4 = (TrialSet(name, np.random.default_rng(0)) for name in STUDIO_SETS)
    for (speaker, name), files in group_sessions("studio").items():
        for file in files:
            session = Session(speaker, name, file.sex, file.read())
            if speaker.startswith("an4"):
                an4.add("enroll", session, session.samples[: 20 * RATE])
                for segment in session.get_segments(3, 3, start_s=20):
                    an4.add("test", session, segment)
            elif name == "enrolment" or "-" in file.path.stem:
                actors.add("enroll" if name == "enrolment" else "test", session, session.samples)
    actors.write()
    an4.write(same_session=True)


def build_named_channel(name, sessions):
    trials = TrialSet(f"channel-{name}", np.random.default_rng(1))
    augmentation = Augmentation(channel=Channel((name,), (NAMED_CHANNELS[name],)))
    for session in sessions:
        trials.add("enroll", session, session.get_segment(0, 20), augmentation)
        for segment in session.get_segments(3, 3):
            trials.add("test", session, segment, augmentation)
    trials.write()


def build_random_channels(name, sessions, family, channel_count, enrollment_s=20, test_s=3):
    """Each channel is shared by ten speakers of one sex."""
    rng = np.random.default_rng(list(name.encode()))
    trials, by_speaker = TrialSet(name, rng), group_by(sessions, lambda session: session.speaker)
    by_sex = group_by([s for s in by_speaker.values() if len(s) > 1], lambda each: each[0].sex)
    for index in range(channel_count):
        augmentation, group = Augmentation(channel=draw_channel(rng, family)), f"channel{index}"
        speakers = list(by_sex.values())[index % len(by_sex)]
        for speaker in rng.permutation(len(speakers))[:10]:
            enrolled, test = (
                speakers[speaker][i] for i in rng.permutation(len(speakers[speaker]))[:2]
            )
            trials.add(
                "enroll", enrolled, enrolled.get_segment(0, enrollment_s), augmentation, group
            )
            for segment in test.get_segments(test_s, 2, start_s=index % 7):
                trials.add("test", test, segment, augmentation, group)
    trials.write()


def build_ordinary_sets(sessions, has_calls):
    """These share one generator, so their order is part of their definition."""
    locations = Locations(rng := np.random.default_rng(0))
    build_clean_enrollments("session", sessions, rng, 20, 3, 12)
    build_clean_enrollments("room", sessions, rng, 20, 3, 12, locations.draw_room)
    build_shared_homes("household", sessions, locations, 3, 3)
    build_shared_homes("talkative", sessions, locations, 30, 1)
    build_clean_enrollments("paper", sessions, rng, 120, 30, 4)
    build_mismatch_levels(sessions, rng)
    if has_calls:
        build_phone_calls(rng)
    for name, (enrollment_s, test_s) in LENGTH_SETS.items():
        build_clean_enrollments(name, sessions, rng, enrollment_s, test_s, 6)
    build_shared_homes("short-household", sessions, locations, 2, 1, enrollment_s=2)


def list_builders(librispeech=None):
    sessions = read_sessions(librispeech)
    return [
        partial(build_ordinary_sets, sessions, has_calls=librispeech is None),
        *([build_studio_sets] if librispeech is None else []),
        *(partial(build_named_channel, name, sessions) for name in NAMED_CHANNELS),
        *(
            partial(build_random_channels, f"held-out-{family}", sessions, family, 24)
            for family in HELD_OUT_FAMILIES
        ),
        partial(build_random_channels, "random-channels", sessions, None, 120),
        partial(build_random_channels, "short-channels", sessions, None, 120, 2, 2),
    ]


def build_sets(librispeech=None):
    for build in list_builders(librispeech):
        build()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--librispeech", type=Path, help="such as LibriSpeech/dev-clean")
    build_sets(parser.parse_args().librispeech)
