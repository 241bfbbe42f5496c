"""`verify`, `listen`, `compare` and `devices`."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from streamverify.cli import options, output
from streamverify.cli.exit_codes import exit_with_verdict
from streamverify.cli.resources import exclude_scipy, open_model
from streamverify.errors import AudioError, StoreError, StreamVerifyError
from streamverify.events import Decision
from streamverify.store import Store

_MICROPHONE_TIMEOUT_S = 30.0
_LEVEL_CHECK_S = 0.5


def verify(
    name: Annotated[str, Argument(help="Who the speaker claims to be.")],
    file: Annotated[
        Path | None, Argument(help="A recording, or - for standard input (default: microphone).")
    ] = None,
    timeout: Annotated[
        float | None,
        Option(min=0.1, max=86_400, help="Stop after this many seconds (microphone: 30)."),
    ] = None,
    rate: options.RawRate = None,
    encoding: options.RawEncoding = None,
    channel: options.Channel = None,
    device: options.Device = None,
    false_accept: options.FalseAccept = 0.01,
    adapt: options.Adapt = False,
    store: options.StoreLocation = None,
    model: options.ModelName = None,
    feature_mapping: options.FeatureMapping = False,
    json: options.Json = False,
) -> None:
    """Check a claim. Exits 0 on accept, 1 on reject, 2 on error, 3 on undecided."""
    exclude_scipy()
    from streamverify.cli.inputs import open_source
    from streamverify.cli.watching import StreamRunner, print_event
    from streamverify.engine.processor import PAUSE_S
    from streamverify.engine.verifier import Verifier

    loaded_model = open_model(model, feature_mapping)
    timeout_s = timeout or (None if file else _MICROPHONE_TIMEOUT_S)
    realtime = output.should_draw_dashboard(json)
    with Store(store, create=False) as speakers:
        profile = speakers.profile(name, loaded_model)
        try:
            source = open_source(
                file,
                device,
                rate,
                realtime,
                channel=channel,
                encoding=encoding,
                timeout_s=timeout_s,
            )
        except TimeoutError:
            decision = Decision(0.0, profile.name, "undecided", 0.0, 0.0, "timeout")
            output.print_status(f"no audio arrived within {timeout_s:g} s", "hint")
            print_event(decision, json)
            exit_with_verdict(decision)
        verifier = Verifier(
            loaded_model,
            profile,
            sample_rate=source.sample_rate,
            false_accept=false_accept,
            adapt=adapt,
            timeout_s=timeout_s,
            pause_s=PAUSE_S if source.is_live else None,
        )
        runner = StreamRunner(f"verify {profile.name}", verifier, speakers, as_json=json)
        runner.run(source, timeout_s)
    if runner.decision is not None:
        exit_with_verdict(runner.decision)


def listen(
    names: Annotated[list[str] | None, Argument(help="Whom to name (default: everyone).")] = None,
    file: Annotated[
        Path | None, Option("--input", help="A recording, or - (default: microphone).")
    ] = None,
    out: Annotated[
        Path | None, Option(help="Write who spoke when to this .rttm, .vtt or .srt file.")
    ] = None,
    rate: options.RawRate = None,
    encoding: options.RawEncoding = None,
    channel: options.Channel = None,
    device: options.Device = None,
    false_accept: options.FalseAccept = 0.01,
    adapt: options.Adapt = False,
    store: options.StoreLocation = None,
    model: options.ModelName = None,
    feature_mapping: options.FeatureMapping = False,
    json: options.Json = False,
) -> None:
    """Say who is speaking now, continuously. Stop with Ctrl-C."""
    exclude_scipy()
    from streamverify.cli.inputs import open_source
    from streamverify.cli.watching import StreamRunner
    from streamverify.engine.listener import Listener
    from streamverify.pipeline.turn_files import TurnFile

    recording_id = file.stem if file and str(file) != "-" else None
    turn_file = TurnFile(out, recording_id) if out else None
    loaded_model = open_model(model, feature_mapping)
    realtime = output.should_draw_dashboard(json)
    with Store(store, create=False) as speakers:
        selected = [speakers.profile(name, loaded_model) for name in names or ()]
        profiles = {p.name: p for p in selected or speakers.profiles(loaded_model)}
        if not profiles:
            raise StoreError(
                f"nobody is enrolled in {speakers.location}; run `streamverify enroll NAME`"
            )
        source = open_source(file, device, rate, realtime, channel=channel, encoding=encoding)
        listener = Listener(
            loaded_model,
            profiles,
            sample_rate=source.sample_rate,
            false_accept=false_accept,
            adapt=adapt,
        )
        StreamRunner("listen", listener, speakers, as_json=json, turn_file=turn_file).run(source)


def compare(
    first: Annotated[Path, Argument(help="A recording, or - for standard input.")],
    second: Annotated[Path, Argument(help="Another recording.")],
    rate: options.RawRate = None,
    encoding: options.RawEncoding = None,
    channel: options.Channel = None,
    false_accept: options.FalseAccept = 0.01,
    model: options.ModelName = None,
    feature_mapping: options.FeatureMapping = False,
    json: options.Json = False,
) -> None:
    """Check whether two recordings are of the same speaker. Exits as verify does."""
    exclude_scipy()
    from streamverify.audio.files import AudioFile
    from streamverify.cli.inputs import open_input
    from streamverify.dashboard.lines import format_comparison
    from streamverify.evaluation.batch import read_trimmed_audio
    from streamverify.model.enrollment import Audio

    if str(first) == str(second) == "-":
        raise StreamVerifyError("standard input can supply only one of the two recordings")
    loaded_model = open_model(model, feature_mapping)

    def read_recording(path: Path) -> Audio:
        with AudioFile(open_input(path), raw_rate=rate, encoding=encoding, channel=channel) as file:
            return read_trimmed_audio(loaded_model, file)

    decision = loaded_model.compare_recordings(
        read_recording(first), read_recording(second), false_accept
    )
    output.print_result(json, decision.to_dict(), format_comparison(decision))
    exit_with_verdict(decision)


def devices(json: options.Json = False) -> None:
    """List the microphones, with the current level of each."""
    import asyncio

    from streamverify.dashboard.drawing import draw_level_meter
    from streamverify.pipeline.microphone import list_input_devices

    rows = []
    for device in list_input_devices():
        level_dbfs, problem = None, ""
        try:
            level_dbfs = asyncio.run(_measure_max_level_dbfs(device.number))
        except AudioError as error:
            problem = str(error)
        if json:
            measurement = {"level_dbfs": level_dbfs, "problem": problem or None}
            output.print_json(device._asdict() | measurement)
        name = f"{device.name} (default)" if device.is_default else device.name
        meter = problem if level_dbfs is None else draw_level_meter(level_dbfs, 16)
        rows.append((str(device.number), name, device.host_api, f"{device.sample_rate} Hz", meter))
    if not json:
        output.print_table(("number", "name", "host API", "rate", "level"), rows)


async def _measure_max_level_dbfs(device_number: int) -> float:
    from streamverify.audio.quality import SILENCE_DBFS, compute_level_dbfs
    from streamverify.pipeline import Microphone

    max_level_dbfs, sample_count = SILENCE_DBFS, 0
    async with Microphone(device_number) as microphone:
        async for chunk in microphone:
            max_level_dbfs = max(max_level_dbfs, compute_level_dbfs(chunk.samples))
            sample_count += len(chunk.samples)
            if sample_count >= _LEVEL_CHECK_S * microphone.sample_rate:
                break
    return round(max_level_dbfs, 1)
