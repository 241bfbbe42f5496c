"""The API in 20 lines: python demos/api.py ENROLMENT_FILE TEST_FILE"""

import sys

import streamverify as sv

model = sv.load_model()
profile = model.enroll(*sv.read_audio(sys.argv[1]))
samples, sample_rate = sv.read_audio(sys.argv[2])

verifier = sv.Verifier(model, profile, sample_rate=sample_rate, false_accept=0.01)
for start in range(0, len(samples), 4_000):  # as a microphone would deliver it
    for event in verifier.feed(samples[start : start + 4_000]):
        if isinstance(event, sv.Score):
            print(f"{event.time_s:5.2f} s  log BF {event.log_bf:+.1f}")

decision = verifier.finish()
print(f"{decision.verdict} ({decision.reason}) after {decision.speech_s:.1f} s of speech")
