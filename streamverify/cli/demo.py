"""`demo`: enrolment, verification and identification on bundled voices."""

import tempfile
import time
from pathlib import Path

from streamverify.cli import options, output
from streamverify.cli.resources import open_model
from streamverify.store import Store

VOICES = Path(__file__).parents[1] / "voices"
_STEP_DELAY_S = 2.0  # leaves each result on the screen before the next dashboard covers it


def demo(model: options.ModelName = None, json: options.Json = False) -> None:
    """Enrol, verify and listen on bundled synthetic voices. Needs no microphone."""
    from streamverify.audio.files import read_audio
    from streamverify.cli.inputs import open_source
    from streamverify.cli.watching import StreamRunner
    from streamverify.engine.listener import Listener
    from streamverify.engine.verifier import Verifier

    print_line = output.print_status if json else output.print_text
    has_dashboard, loaded_model = output.should_draw_dashboard(json), open_model(model)
    print_line("The voices are synthetic; the enrolment and the scoring are real.")
    with tempfile.TemporaryDirectory() as directory, Store(Path(directory, "demo.db")) as store:
        for name in ("Ada", "Ben"):
            audio = read_audio(VOICES / f"{name.lower()}-enrol.opus")
            speech_s = store.enroll(name, loaded_model, [audio]).speech_s
            print_line(f"Enrolled {name} with {speech_s:.1f} s of speech, in a temporary store.")
        ada, profiles = store.profile("Ada", loaded_model), store.profiles(loaded_model)

    for title, clip in (
        ("Ada claims to be Ada", "ada-test"),
        ("A stranger claims to be Ada", "stranger-test"),
        ("Listening: Ada, then Ben, then the stranger", "conversation"),
    ):
        print_line("")
        print_line(title)
        if has_dashboard:
            time.sleep(_STEP_DELAY_S)
        source = open_source(VOICES / f"{clip}.opus", realtime=has_dashboard)
        processor = (
            Listener(loaded_model, profiles, sample_rate=source.sample_rate)
            if clip == "conversation"
            else Verifier(loaded_model, ada, sample_rate=source.sample_rate)
        )
        StreamRunner(title, processor, as_json=json).run(source)
    print_line("")
    print_line("Now try your own voice: `streamverify enroll NAME`, then `streamverify listen`.")
