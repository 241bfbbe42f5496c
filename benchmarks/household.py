"""Conversations, commands, strangers, takeovers, enrolment and adaptation in a `household`."""

import argparse
import itertools
from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np
from pyannote.core import Annotation, Segment, Timeline
from pyannote.metrics.diarization import DiarizationErrorRate

import streamverify as sv
from benchmarks import trialsets
from benchmarks.common import ROOT, print_table
from benchmarks.homes import REPORTING_FOLDS, Home, create_homes
from streamverify.augmentation.signals import choose, resample
from streamverify.common.parallel import map_threads
from streamverify.features.grid import SAMPLE_RATE as RATE
from streamverify.features.grid import STEP_SAMPLES

TURN_S, TURN_COUNT = 5, 12
PROBABILITY_EDGES = (0, 0.5, 0.7, 0.85, 0.95, 1.01)
PAUSE = np.zeros(2 * RATE, np.float32)
STRANGER_S = 30
# The longest that a stranger talks between pauses, and whether they also pause at a score peak.
STRANGER_STYLES = {
    "Unbroken": (STRANGER_S, False),
    "Ten commands": (3, False),
    "Pauses at each peak": (STRANGER_S, True),
    "Pauses at each peak, or after 1.5 s": (1.5, True),
}
STRANGER_CASES = ((0.01, 1), (0.01, 4), (0.1, 1))  # the rate, and the number of people enrolled


def format_percent(part, whole):
    return f"{100 * part / whole:.1f}" if whole else "-"


def sum_counts(function, homes):
    total = Counter()
    for counts in map_threads(function, homes):
        total.update(counts)
    return total


def select_events(kind, events):
    return [event for event in events if isinstance(event, kind)]


def find_acceptances(events):
    """Each accept, with the lapse that ended it."""
    accepts = filter(None, select_events(sv.Decision, events))
    return list(zip(accepts, select_events(sv.Lapse, events), strict=True))


def measure_overlap_s(start_s, end_s, segment):
    return max(min(end_s, segment.end) - max(start_s, segment.start), 0)


def find_name(turns, segment):
    """The name that covers most of `segment`, or None."""
    overlaps_s = Counter({None: 0})
    for turn in turns:
        overlaps_s[turn.speaker] += measure_overlap_s(turn.start_s, turn.end_s, segment)
    return overlaps_s.most_common(1)[0][0]


def count_probabilities(turn, expected):
    index = np.searchsorted(PROBABILITY_EDGES, turn.probability, "right") - 1
    is_correct = turn.speaker == expected
    return {("bin", index): 1, ("sum", index): turn.probability, ("correct", index): is_correct}


def print_probabilities(counts):
    rows = [
        (
            f"{low:g} to {min(high, 1):g}",
            counts["bin", index],
            *(
                format_percent(counts[key, index], counts["bin", index])
                for key in ("sum", "correct")
            ),
        )
        for index, (low, high) in enumerate(itertools.pairwise(PROBABILITY_EDGES))
    ]
    print_table(("Probability", "Turns", "Mean %", "Right %"), rows)


def draw_conversation(home, is_one_position):
    """The family, the speaker of each turn, and the audio."""
    family = home.draw_names(home.returning_names, 3)
    speakers = [*family, choose([name for name in home.names if name not in family], home.rng)]
    sessions, order = {name: home.draw_later_session(name) for name in speakers}, []
    while len(order) < TURN_COUNT:
        order.append(choose([name for name in speakers if [name] != order[-1:]], home.rng))
    parts = [home.draw_speech(sessions[name], TURN_S) for name in order]
    return family, order, home.record_sequence(parts, is_one_position)


def score_conversation(family, order, events):
    counts, turns = Counter(), select_events(sv.Turn, events)
    reference, hypothesis = Annotation(), Annotation()
    for turn in turns:
        hypothesis[Segment(turn.start_s, turn.end_s)] = turn.speaker or "unknown"
        speaker = order[min(int((turn.start_s + turn.end_s) / 2 / TURN_S), TURN_COUNT - 1)]
        counts.update(count_probabilities(turn, speaker if speaker in family else None))
    for index, speaker in enumerate(order):
        segment = Segment(TURN_S * index, TURN_S * (index + 1))
        reference[segment], name = speaker, find_name(turns, segment)
        counts.update(turns=1, enrolled=speaker in family, right=name == speaker)
        counts.update(wrong=name not in (speaker, None), changes=index > 0)
        counts.update(found=index > 0 and any(abs(t.start_s - segment.start) <= 0.5 for t in turns))
        overlaps_s = Counter()
        for accept, lapse in find_acceptances(events):
            overlaps_s[accept.speaker == speaker] += measure_overlap_s(
                accept.time_s, lapse.time_s, segment
            )
            counts.update(
                held=accept.speaker != speaker and accept.time_s < segment.start < lapse.time_s
            )
        counts.update(verified=overlaps_s[True] > 0, overrun=overlaps_s[False] > TURN_S / 2)
    whole = Timeline([Segment(0, TURN_S * TURN_COUNT)])
    error_rate = DiarizationErrorRate()(reference, hypothesis, uem=whole)
    counts.update(conversations=1, error_rate=error_rate, events=len(turns))
    return counts


def report_conversations(homes, scale):
    def run_home(home):
        counts = Counter()
        for index in range(round(8 * scale)):
            family, order, samples = draw_conversation(home, is_one_position=index % 2)
            counts.update(score_conversation(family, order, home.listen(family, samples)))
        return counts

    counts = sum_counts(run_home, homes)
    rows = [
        (label, format_percent(counts[part], counts[whole]), counts[whole])
        for label, part, whole in (
            ("Enrolled turns with the right name", "right", "enrolled"),
            ("Turns with a wrong name", "wrong", "turns"),
            ("Diarisation error rate", "error_rate", "conversations"),
            ("Changes located within 0.5 s", "found", "changes"),
            ("Turn events, per 100 true turns", "events", "turns"),
            ("Enrolled turns with an acceptance", "verified", "enrolled"),
            ("Acceptances that outlast half of the next turn", "overrun", "held"),
        )
    ]
    print_table(("", "%", "Of"), rows)
    print_probabilities(counts)


def report_commands(homes, scale):
    """A fifth of the commands are a stranger's."""

    def run_home(home):
        counts = Counter()
        for length_s, _ in itertools.product((1.5, 3), range(round(16 * scale))):
            family = home.draw_names(home.returning_names, 4)
            stranger = choose([name for name in home.names if name not in family], home.rng)
            for speaker in (*family, stranger):
                events = home.listen(
                    family, home.record(home.draw_later_session(speaker), length_s)
                )
                turns = select_events(sv.Turn, events)
                name, is_enrolled = find_name(turns, Segment(0, length_s)), speaker in family
                outcome = "nobody" if name is None else "right" if name == speaker else "wrong"
                counts.update([(length_s, is_enrolled), (length_s, is_enrolled, outcome)])
                counts[length_s, is_enrolled, "accept"] += bool(find_acceptances(events))
                for turn in turns:
                    counts.update(count_probabilities(turn, speaker if is_enrolled else None))
        return counts

    counts = sum_counts(run_home, homes)
    columns = {
        "Right name %": (True, "right"),
        "Wrong name %": (True, "wrong"),
        "Accepted %": (True, "accept"),
        "Stranger named %": (False, "wrong"),
        "Stranger accepted %": (False, "accept"),
    }
    rows = [
        (
            s,
            counts[s, True],
            *(format_percent(counts[s, *key], counts[s, key[0]]) for key in columns.values()),
        )
        for s in (1.5, 3)
    ]
    print_table(("Command, s", "Family's commands", *columns), rows)
    print_probabilities(counts)


def is_stranger_accepted(listener, samples, max_talk_s, pauses_at_peaks):
    """A stranger who sees each score pauses whenever the final threshold would accept it."""
    talk_size = round(max_talk_s * RATE)
    chunk_size = STEP_SAMPLES if pauses_at_peaks else talk_size
    events, talked_count = [], 0
    for start in range(0, samples.size, chunk_size):
        events += (new_events := listener.feed(samples[start : start + chunk_size]))
        talked_count += chunk_size
        scores = select_events(sv.Score, new_events) if pauses_at_peaks else []
        snapshot = listener.get_snapshot() if scores and scores[-1].log_bf > 0 else None
        if talked_count >= talk_size or (snapshot and scores[-1].log_bf >= snapshot.final_accept):
            events += listener.feed(PAUSE)
            talked_count = 0
    return bool(find_acceptances(events + listener.drain()))


def report_strangers(homes, scale):
    """Everyone who is enrolled is of the stranger's sex."""

    def run_home(home):
        counts = Counter()
        for index in range(round(32 * scale)):
            name = home.names[index % len(home.names)]
            samples = home.record(home.draw_later_session(name), STRANGER_S)
            others = home.draw_names(home.list_same_sex(name), 4)
            counts["talks"] += 1
            for (rate, size), style in itertools.product(STRANGER_CASES, STRANGER_STYLES):
                listener = home.create_listener(others[:size], rate)
                counts[rate, size, style] += is_stranger_accepted(
                    listener, samples, *STRANGER_STYLES[style]
                )
        return counts

    counts = sum_counts(run_home, homes)
    rows = [
        (style, *(format_percent(counts[*case, style], counts["talks"]) for case in STRANGER_CASES))
        for style in STRANGER_STYLES
    ]
    header = [f"Rate {rate:g}, {size} enrolled" for rate, size in STRANGER_CASES]
    print_table((f"Accepted, % of {counts['talks']} talks", *header), rows)


def report_takeovers(homes, scale):
    """An impostor of the same sex takes over at the same position, with no pause."""

    def run_home(home):
        delays_s, wrong_count, accepted_s = [], 0, 0.0
        for name in home.draw_names(home.returning_names, round(16 * scale)):
            other = choose(home.list_same_sex(name), home.rng)
            own, impostor = map(home.draw_later_session, (name, other))
            parts = home.draw_speech(own, 45), home.draw_speech(impostor, 15)
            events = home.listen([name], home.record_sequence(parts, is_one_position=True))
            change_s = parts[0].size / RATE
            for accept, lapse in find_acceptances(events):
                accepted_s += max(min(lapse.time_s, change_s) - accept.time_s, 0)
                wrong_count += lapse.time_s <= change_s
                if accept.time_s <= change_s < lapse.time_s:
                    delays_s.append(lapse.time_s - change_s)
        return delays_s, wrong_count, accepted_s

    delays_s, wrong_counts, accepted_s = zip(*map_threads(run_home, homes), strict=True)
    median_s, late_s = np.quantile(delays_s := np.concatenate(delays_s), [0.5, 0.9])
    print(f"{len(delays_s)} takeovers lapse after a median {median_s:.1f} s; 90% by {late_s:.1f} s")
    print(f"{sum(wrong_counts)} wrong lapses in {sum(accepted_s) / 60:.0f} minutes of acceptance\n")


def try_enrollment(model, samples, enrolled):
    """The profile, or None after a refusal."""
    recordings = [model.trim(samples, RATE)]
    with suppress(sv.SpeakerMismatchError):
        return model.enroll_recordings(recordings, name="owner", accepted_before=enrolled)


def report_enrollments(homes, scale):
    prompts = [
        trialsets.Session("", "", "", resample(*sv.read_audio(path), RATE))
        for path in sorted((ROOT / "tests" / "voices").glob("*-0.opus"))
    ]

    def run_home(home):
        counts = Counter()
        for name in home.draw_names(home.returning_names, round(16 * scale)):
            own = home.draw_later_session(name)
            other = home.draw_later_session(choose(home.list_same_sex(name), home.rng))
            enrolled, prompt = [home.get_enrollment(name)], choose(prompts, home.rng)
            cases = {
                "Adding the owner's 30 s from another day": (enrolled, [(own, 30)]),
                "Adding 30 s of another person of the same sex": (enrolled, [(other, 30)]),
                "20 s of one person": ((), [(own, 20)]),
                "8 s of another of the same sex, then 12 s of one": ((), [(other, 8), (own, 12)]),
                "A 3 s synthetic prompt, then 20 s of one person": ((), [(prompt, 3), (own, 20)]),
            }
            counts["trials"] += 1
            for label, (stored, parts) in cases.items():
                speech = [home.draw_speech(session, length_s) for session, length_s in parts]
                samples = home.record_sequence(speech, is_one_position=False)
                profile = try_enrollment(home.model, samples, stored)
                counts[label, "refused"] += profile is None
                if profile:  # the first part's words, said again
                    test = home.augmentation.apply(speech[0], home.rng)
                    counts[label, "accepted"] += bool(verify(home, profile, test)[0])
        return counts

    counts = sum_counts(run_home, homes)
    trial_count = counts.pop("trials")
    rows = [
        (
            label,
            *(format_percent(counts[label, key], trial_count) for key in ("refused", "accepted")),
        )
        for label in dict.fromkeys(label for label, _ in counts)
    ]
    print_table(("Recording", f"Refused, % of {trial_count}", "First voice then accepted, %"), rows)


def verify(home, profile, samples, adapt=False):
    """The decision, and the profile after any adaptation."""
    verifier = sv.Verifier(home.model, profile, sample_rate=RATE, adapt=adapt)
    verifier.feed(samples)
    decision = verifier.finish()
    for adaptation in verifier.take_adaptations():
        profile = profile.with_adaptation(adaptation.increments)
    return decision, profile


def count_accepts(home, label, enrolled, adapted, samples):
    profiles = {"enrolled": enrolled, "adapted": adapted}
    accepts = {(label, key): bool(verify(home, each, samples)[0]) for key, each in profiles.items()}
    return {label: 1} | accepts


def adapt_across_sessions(home, name):
    """Each session is tried on 3 s commands before it gives three 10 s attempts to adapt to."""
    counts, enrolled = Counter(), home.get_profile(name)
    adapted = enrolled
    for index, session in enumerate(home.sessions[name][1:]):
        impostors = [home.draw_later_session(other) for other in home.list_same_sex(name) * 2]
        for test in [session] * 8 + impostors if index else ():
            label = "Claimants" if test is session else "Impostors"
            counts.update(count_accepts(home, label, enrolled, adapted, home.record(test, 3)))
        for _ in range(3):
            _, adapted = verify(home, adapted, home.record(session, 10), adapt=True)
    return counts


def adapt_to_closest_impostors(home, name):
    """The two closest impostors make 200 attempts, half of them after the claimant's own."""

    def record(speaker, length_s):
        return home.record(home.draw_later_session(speaker), length_s)

    enrolled = adapted = home.get_profile(name)
    others = home.list_same_sex(name)
    closest = sorted(others, key=lambda other: verify(home, enrolled, record(other, 20))[0].log_bf)[
        -2:
    ]
    for index in range(200):
        speakers = [name] * (index % 8 < 4) + [closest[index % 2]]
        samples = np.concatenate([record(speaker, 6) for speaker in speakers])
        _, adapted = verify(home, adapted, samples, adapt=True)
    counts = Counter()
    for other in closest * 25:
        counts.update(count_accepts(home, "Closest impostors", enrolled, adapted, record(other, 6)))
    return counts


def report_adaptation(homes, scale):
    def run_home(home):
        counts, names = Counter(), [name for name in home.names if len(home.sessions[name]) > 2]
        for name in home.draw_names(names, round(8 * scale)):
            counts.update(adapt_across_sessions(home, name))
        for name in home.draw_names(home.returning_names, round(2 * scale)):
            counts.update(adapt_to_closest_impostors(home, name))
        return counts

    clean_homes = [
        Home(home.model, itertools.chain(*home.sessions.values()), trialsets.CLEAN, seed)
        for seed, home in enumerate(homes[:: trialsets.HOME_COUNT])
    ]
    rows = []
    for setting, group in (("household", homes), ("as recorded", clean_homes)):
        counts = sum_counts(run_home, group)
        for label in ("Claimants", "Impostors", "Closest impostors"):
            rates = (
                format_percent(counts[label, key], counts[label]) for key in ("enrolled", "adapted")
            )
            rows.append((setting, label, counts[label], *rates))
    print_table(("Setting", "Accepted", "Trials", "Enrolment alone %", "Adapted %"), rows)


REPORTS = {
    "conversations": report_conversations,
    "commands": report_commands,
    "strangers": report_strangers,
    "takeovers": report_takeovers,
    "enrollments": report_enrollments,
    "adaptation": report_adaptation,
}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("reports", nargs="*", choices=list(REPORTS), help="default: all")
    parser.add_argument("--model", help="not calibrated on --folds (default: cross-validate)")
    parser.add_argument("--encoder", type=Path, help="a pretrained encoder to add, cross-validated")
    parser.add_argument("--folds", type=int, nargs="+", default=REPORTING_FOLDS)
    parser.add_argument("--scale", type=float, default=1, help="multiplies the trial counts")
    arguments = parser.parse_args()
    homes = create_homes(arguments.folds, arguments.model, arguments.encoder)
    for name in arguments.reports or REPORTS:
        for index, home in enumerate(homes):  # so that no report's trials depend on another's
            home.rng = np.random.default_rng([1, index])
        REPORTS[name](homes, arguments.scale)


if __name__ == "__main__":
    main()
