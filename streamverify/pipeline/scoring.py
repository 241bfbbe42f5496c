"""Driving a verifier or a listener from a source, off the event loop."""

import asyncio
import logging
from collections.abc import AsyncGenerator, AsyncIterable, AsyncIterator, Callable
from typing import TYPE_CHECKING, Any, cast

from streamverify.audio.decoder import AudioInput
from streamverify.engine.processor import StreamProcessor, load_kernels
from streamverify.errors import AudioError, StoreError
from streamverify.events import END_OF_STREAM, Adapted, Event
from streamverify.pipeline.chunks import Chunk

if TYPE_CHECKING:
    from streamverify.store import Store

_READ_BYTES = 65_536

_log = logging.getLogger(__name__)


async def stream(
    source: AsyncIterable[Chunk | AudioInput] | asyncio.StreamReader,
    scorer: StreamProcessor,
    *,
    store: Store | None = None,
    on_chunk: Callable[[Chunk], None] | None = None,
) -> AsyncGenerator[Event]:
    """Yield the events of `source`'s audio. The next chunk is read only once they are consumed.

    Scoring runs on the event loop's default executor, which all streams share. `store` receives
    the adaptations of a scorer with `adapt=True`. `on_chunk` is called after each chunk is scored,
    while the scorer is idle. A source that raises `TimeoutError` ends the stream with the reason
    `timeout`.
    """
    if (rate := getattr(source, "sample_rate", scorer.sample_rate)) != scorer.sample_rate:
        raise AudioError(f"the source is at {rate} Hz, but the scorer at {scorer.sample_rate} Hz")

    def append_adaptations(events: list[Event]) -> list[Event]:
        return events + save_adaptations(scorer, store) if store else events

    def score_chunk(chunk: Chunk) -> list[Event]:
        return append_adaptations(scorer.skip(chunk.dropped_samples) + scorer.feed(chunk.samples))

    items, reason = _iterate_source(source), END_OF_STREAM
    await asyncio.to_thread(load_kernels, scorer.model)
    try:
        async for item in items:
            chunk = item if isinstance(item, Chunk) else Chunk(cast("Any", item))
            events = await asyncio.to_thread(score_chunk, chunk)
            if on_chunk:
                on_chunk(chunk)
            for event in events:
                yield event
    except TimeoutError:
        reason = "timeout"
    finally:
        if isinstance(items, AsyncGenerator):
            await items.aclose()
    for event in await asyncio.to_thread(lambda: append_adaptations(scorer.drain(reason))):
        yield event


def save_adaptations(scorer: StreamProcessor, store: Store) -> list[Event]:
    """A failed save is only logged: the acceptance that produced the adaptation still stands."""
    events: list[Event] = []
    for adaptation in scorer.take_adaptations():
        name = adaptation.profile.name
        try:
            if store.adapt(adaptation):
                events.append(Adapted(scorer.time_s, name, adaptation.speech_s))
        except StoreError as error:
            _log.warning("the adaptation of %s was not saved: %s", name, error)
    return events


def _iterate_source(source: object) -> AsyncIterator[Chunk | AudioInput]:
    if isinstance(source, asyncio.StreamReader):  # its own iterator would split at newlines
        return _read_blocks(source)
    if not isinstance(source, AsyncIterable):
        shape = f" shaped {source.shape}" if hasattr(source, "shape") else ""
        raise AudioError(
            "expected a FileSource, a Microphone, an asyncio.StreamReader or an async iterable, "
            f"got {type(source).__name__}{shape}"
        )
    return aiter(source)


async def _read_blocks(reader: asyncio.StreamReader) -> AsyncIterator[bytes]:
    while data := await reader.read(_READ_BYTES):
        yield data
