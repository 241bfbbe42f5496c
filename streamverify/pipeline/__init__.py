"""The asyncio pipeline: from a source of audio, through a verifier or listener, to events."""

from streamverify.pipeline.chunks import Chunk
from streamverify.pipeline.files import FileSource
from streamverify.pipeline.microphone import Microphone
from streamverify.pipeline.scoring import stream

__all__ = ["Chunk", "FileSource", "Microphone", "stream"]
