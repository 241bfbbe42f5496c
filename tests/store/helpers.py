from functools import cache

import streamverify as sv
from streamverify.store.tables import SPEAKERS_LOCK
from tests.support import RATE, get_enrollment_audio, get_voice


def get_names(store):
    return [speaker.name for speaker in store.speakers()]


def get_short_recordings(who="cy"):
    return [(get_voice(who, 6), RATE)]


def execute_sql(store, query, *parameters):
    with store._database.begin(SPEAKERS_LOCK) as transaction:
        return transaction.execute(query, parameters)


def corrupt_blobs(store, table, name):
    """Invert one byte in the speaker's only row of "recordings" or "profiles"."""
    speaker_id = store.get_speaker(name).id
    [(blob,)] = execute_sql(store, f"SELECT data FROM {table} WHERE speaker = ?", speaker_id)
    corrupted = bytearray(blob)
    corrupted[len(blob) // 2] ^= 0xFF
    query = f"UPDATE {table} SET data = ? WHERE speaker = ?"
    execute_sql(store, query, bytes(corrupted), speaker_id)


@cache
def _compute_adaptation(model):
    profile = model.enroll(get_enrollment_audio("ada"), RATE, name="ada")
    verifier = sv.Verifier(model, profile, sample_rate=RATE, adapt=True)
    verifier.feed(get_voice("ada", 5))
    verifier.finish()
    (adaptation,) = verifier.take_adaptations()
    return adaptation


def create_adaptation(model, profile):
    """A few seconds of ada's speech, as an adaptation of any profile of this model."""
    return _compute_adaptation(model)._replace(profile=profile)
