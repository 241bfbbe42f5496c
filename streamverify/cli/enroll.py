"""`enroll`."""

from contextlib import AbstractAsyncContextManager
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from streamverify.cli import options, output
from streamverify.cli.broker import BrokerOptions, add_broker_options
from streamverify.cli.resources import exclude_scipy, open_model
from streamverify.common.extras import require_extra
from streamverify.errors import EnrollmentError, StoreError, StreamVerifyError
from streamverify.store import EnrollMode, SpeakerExistsError, Store
from streamverify.store.enrollment import validate_sites

if TYPE_CHECKING:
    from streamverify.model.enrollment import Audio
    from streamverify.model.enrollment_checks import SpeakerMismatchError
    from streamverify.model.profile import Profile
    from streamverify.pipeline.chunks import Source

_ENCODER_SUGGESTION = "For far fewer errors, run `streamverify models install campplus`."


@add_broker_options
def enroll(
    name: Annotated[str, Argument(help="The speaker's name, in any script.")],
    files: Annotated[
        list[Path] | None, Argument(help="Recordings, directories, or - (default: microphone).")
    ] = None,
    add: Annotated[bool, Option("--add", help="Add to a known speaker's recordings.")] = False,
    replace: Annotated[bool, Option("--replace", help="Enrol a known speaker anew.")] = False,
    force: Annotated[
        bool, Option("--force", help="Take recordings that do not seem to be of one speaker.")
    ] = False,
    keep_audio: Annotated[
        bool, Option(help="Keep the recording, so that the speaker outlives this model.")
    ] = True,
    sites: Annotated[
        list[str] | None, Option("--site", help="Known only at this MQTT site. Repeatable.")
    ] = None,
    seconds: Annotated[
        float, Option(min=4, max=120, help="Speech to gather from a microphone or gateway.")
    ] = 20.0,
    gateway: Annotated[
        str | None, Option(metavar="SITE/ID", help="Record from this MQTT gateway.")
    ] = None,
    satellite: Annotated[
        str | None,
        Option(
            metavar="SITE/ID", help="Record from this room of the Wyoming proxy on this machine."
        ),
    ] = None,
    rate: options.RawRate = None,
    encoding: options.RawEncoding = None,
    channel: options.Channel = None,
    device: options.Device = None,
    store_location: options.StoreLocation = None,
    model_name: options.ModelName = None,
    feature_mapping: options.FeatureMapping = False,
    as_json: options.Json = False,
    *,
    broker: BrokerOptions,
) -> None:
    """Enrol a speaker from files, the microphone or a gateway."""
    exclude_scipy()
    import asyncio

    from streamverify.cli.inputs import open_source
    from streamverify.cli.recording import GuidedRecording, read_files
    from streamverify.engine.processor import load_kernels
    from streamverify.model.enrollment_checks import SpeakerMismatchError

    if add and replace:
        raise StreamVerifyError("choose --add or --replace")
    if sum(map(bool, (files, gateway, satellite))) > 1:
        raise StreamVerifyError("choose files, --gateway or --satellite")
    if add and not keep_audio:
        raise StreamVerifyError(
            "--add with --no-keep-audio would delete the kept audio; use --replace"
        )
    if (channel or encoding) and not files:
        raise StreamVerifyError("--channel and --encoding apply to files")
    mode: EnrollMode = "add" if add else "replace" if replace else "new"
    validate_sites(sites or ())
    model = open_model(model_name, feature_mapping)
    with Store(store_location, create=not add) as store:
        try:
            store.check_enrollment(name, mode)
        except SpeakerExistsError as error:
            raise StoreError(f"{error}; use --add or --replace") from error
        is_first = not store.speakers()
        if files:
            open_file = partial(open_source, raw_rate=rate, channel=channel, encoding=encoding)
            recordings = asyncio.run(read_files(model, files, open_file))
        else:
            load_kernels(model)
            title = " at ".join(filter(None, (f"enrol {name.strip()}", gateway or satellite)))
            source = _open_live_source(gateway, satellite, device, broker)
            audio = GuidedRecording(model, title, seconds, as_json).record(source)
            recordings = {"the recording": audio}
        recordings = {label: audio for label, audio in recordings.items() if audio.samples.size}
        _warn_of_faults(recordings)
        try:
            profile = store.enroll(
                name,
                model,
                recordings.values(),
                mode=mode,
                keep_audio=keep_audio,
                sites=sites or None,
                force=force,
            )
        except SpeakerMismatchError as error:
            raise _explain_mismatch(error, recordings) from error
    _report_enrollment(profile, store.location, keep_audio, as_json)
    if is_first and not as_json and model is open_model("default"):
        output.print_status(_ENCODER_SUGGESTION)


def _open_live_source(
    gateway: str | None, satellite: str | None, device: str | None, broker: BrokerOptions
) -> AbstractAsyncContextManager[Source]:
    from streamverify.pipeline import Microphone
    from streamverify.service.requests import Address

    if gateway:
        from streamverify.mqtt.capture import capture_gateway

        return capture_gateway(broker.create_broker(), Address.parse(gateway))
    if satellite:
        with require_extra("wyoming", "enrolment through a satellite"):
            from streamverify.wyoming.enrollment import capture_satellite

        return capture_satellite(Address.parse(satellite))
    return Microphone(device)


def _warn_of_faults(recordings: dict[str, Audio]) -> None:
    from streamverify.audio.quality import measure_quality

    for label, audio in recordings.items():
        if advice := measure_quality(*audio).advice:
            output.print_warning(f"{label} is {advice}")


def _explain_mismatch(error: SpeakerMismatchError, recordings: dict[str, Audio]) -> EnrollmentError:
    """The store received trimmed recordings without their names."""
    located = error.relocate(list(recordings.values()), list(recordings))
    return EnrollmentError(f"{located}. Nothing was changed; if it is one speaker, use --force")


def _report_enrollment(profile: Profile, location: str, has_audio: bool, as_json: bool) -> None:
    from streamverify.model.enrollment import GOOD_SPEECH_S

    if profile.speech_s < GOOD_SPEECH_S:
        option = "add more with --add" if has_audio else "record more with --replace"
        output.print_warning(f"{GOOD_SPEECH_S:g} s of speech works much better; {option}")
    contents = "a recording of this voice" if has_audio else "no audio: only this model fits"
    output.print_result(
        as_json,
        {"event": "enrolled", "time_s": 0.0, "speaker": profile.name}
        | {"speech_s": round(profile.speech_s, 2), "has_audio": has_audio},
        f"Enrolled {profile.name} with {profile.speech_s:.1f} s of speech. "
        f"{location} holds {contents}.",
    )
