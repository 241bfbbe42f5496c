"""A streaming speaker verifier whose false-accept rate is the one you ask for."""

import os
from importlib import import_module
from typing import TYPE_CHECKING

from streamverify.errors import (
    AudioError,
    DataError,
    EnrollmentError,
    ModelError,
    StoreError,
    StreamVerifyError,
    UnknownSpeakerError,
)
from streamverify.events import Adapted, Candidate, Decision, Error, Event, Gap, Lapse, Score, Turn

if TYPE_CHECKING:
    from streamverify.audio.files import read_audio
    from streamverify.engine.adaptation import Adaptation
    from streamverify.engine.gallery import Gallery
    from streamverify.engine.listener import Listener
    from streamverify.engine.verifier import Verifier
    from streamverify.model.enrollment_checks import SpeakerMismatchError
    from streamverify.model.enrollment_stream import EnrollmentProgress, EnrollmentStream
    from streamverify.model.files import save_model
    from streamverify.model.model import Model
    from streamverify.model.profile import Profile
    from streamverify.pipeline import Chunk, FileSource, Microphone, stream
    from streamverify.registry.installed import load_model
    from streamverify.store import Speaker, Store

__version__ = "0.2.0.dev0"

# ONNX Runtime reads this as it loads. Otherwise it writes a device id and uploads events.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

# Imported on first use, so that `--help` does not wait for numba.
_LAZY_MODULES = {
    "Adaptation": "engine.adaptation",
    "Chunk": "pipeline",
    "EnrollmentProgress": "model.enrollment_stream",
    "EnrollmentStream": "model.enrollment_stream",
    "FileSource": "pipeline",
    "Gallery": "engine.gallery",
    "Listener": "engine.listener",
    "Microphone": "pipeline",
    "Model": "model.model",
    "Profile": "model.profile",
    "Speaker": "store",
    "SpeakerMismatchError": "model.enrollment_checks",
    "Store": "store",
    "Verifier": "engine.verifier",
    "load_model": "registry.installed",
    "read_audio": "audio.files",
    "save_model": "model.files",
    "stream": "pipeline",
}

__all__ = [
    "Adaptation",
    "Adapted",
    "AudioError",
    "Candidate",
    "Chunk",
    "DataError",
    "Decision",
    "EnrollmentError",
    "EnrollmentProgress",
    "EnrollmentStream",
    "Error",
    "Event",
    "FileSource",
    "Gallery",
    "Gap",
    "Lapse",
    "Listener",
    "Microphone",
    "Model",
    "ModelError",
    "Profile",
    "Score",
    "Speaker",
    "SpeakerMismatchError",
    "Store",
    "StoreError",
    "StreamVerifyError",
    "Turn",
    "UnknownSpeakerError",
    "Verifier",
    "load_model",
    "read_audio",
    "save_model",
    "stream",
]


def __getattr__(name: str) -> object:
    if name not in _LAZY_MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_LAZY_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
