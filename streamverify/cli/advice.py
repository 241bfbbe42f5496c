"""What would help after an undecided attempt, derived from what was measured."""

from streamverify.audio.quality import Quality
from streamverify.events import Decision

_SUFFICIENT_SPEECH_S = 5.0
_GOOD_SNR_DB = 20.0
_ENROLL_HERE = "enrol on this microphone too, with `enroll --add`"


def list_advice(decision: Decision, quality: Quality, is_band_enrolled: bool) -> list[str]:
    """`is_band_enrolled` is false when the enrolment's bandwidth is lower than this audio's."""
    if decision.reason == "uncalibrated":
        return ["run `streamverify calibrate` on this model"]
    advice = [f"the audio is {quality.advice}"] if quality.advice else []
    if quality.is_silent or quality.is_byte_swapped:
        return advice
    if not decision.speech_s:
        return [*advice, "speak for a few seconds, close to the microphone"]
    if not advice and quality.snr_db < _GOOD_SNR_DB:
        advice.append(f"come closer: the speech is only {quality.snr_db:.0f} dB above the noise")
    if decision.speech_s < _SUFFICIENT_SPEECH_S:
        advice.append(f"speak for longer, without a pause: this was {decision.speech_s:.1f} s")
    if decision.reason == "out_of_range":
        advice.append("use unprocessed audio: turn off noise suppression, or raise the bit rate")
    elif not is_band_enrolled:
        advice.append(f"the enrolment has telephone bandwidth: {_ENROLL_HERE}")
    return advice or [f"the audio is clean but does not resemble the enrolment: {_ENROLL_HERE}"]
