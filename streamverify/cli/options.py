"""The options that several commands share."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal

from typer import Context, Option


@dataclass
class InvocationState:
    """What the top-level error handler needs to know of the parsed options."""

    as_json: bool = False


def _record_json(context: Context, as_json: bool) -> bool:
    context.ensure_object(InvocationState).as_json = as_json
    return as_json


StoreLocation = Annotated[
    str | None,
    Option(
        "--store",
        envvar="STREAMVERIFY_STORE",
        help="A file or a postgresql:// URL (default: a file in your data directory).",
    ),
]
ModelName = Annotated[
    str | None,
    Option(
        "--model",
        help="default, paper, an installed name or a file (default: STREAMVERIFY_MODEL, else the "
        "active model).",
    ),
]
FeatureMapping = Annotated[
    bool, Option("--feature-mapping", help="Map handsets onto each other (the paper model).")
]
FalseAccept = Annotated[
    float, Option("--false-accept", metavar="RATE", help="The fraction of impostors accepted.")
]
Adapt = Annotated[bool, Option("--adapt", help="Add clearly accepted speech to the profile.")]
Json = Annotated[
    bool,
    Option(
        "--json", callback=_record_json, help="Print one JSON object per line, and nothing else."
    ),
]
Device = Annotated[
    str | None, Option("--device", help="A microphone's number, or part of its name.")
]
RawRate = Annotated[
    int | None, Option("--rate", help="The audio is headerless mono at this sample rate.")
]
RawEncoding = Annotated[
    Literal["pcm16", "mulaw", "alaw"] | None,
    Option("--encoding", help="Of headerless audio (default: pcm16; G.711 implies --rate 8000)."),
]
Channel = Annotated[
    int | None, Option("--channel", min=1, help="Read only this channel; 1 is the left.")
]

Splits = Annotated[
    list[str] | None, Option("--split", help="Only a manifest's rows of this split. Repeatable.")
]
Rooms = Annotated[Path | None, Option("--rooms", help="A directory of room impulse responses.")]
Noise = Annotated[Path | None, Option("--noise", help="A directory of noise recordings.")]
HoldOut = Annotated[
    Path | None, Option("--hold-out", help="A file of name patterns: rooms and noise not to use.")
]
Seed = Annotated[int, Option("--seed", min=0)]
