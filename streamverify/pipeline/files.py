"""Files and pipes as sources."""

import asyncio
import threading
import time
from collections.abc import AsyncGenerator
from contextlib import suppress

from streamverify.audio.decoder import Encoding
from streamverify.audio.files import FILE_CHUNK_S, LIVE_CHUNK_S, AudioFile, FileInput
from streamverify.pipeline.chunks import Chunk, Source

_MAX_QUEUED_CHUNKS = 4

type _Queue = asyncio.Queue[Chunk | Exception | None]


class FileSource(Source):
    """A path, a binary stream or encoded bytes, decoded on a thread.

    With `realtime`, a file's chunks are paced at its sample rate. `AudioFile` describes the other
    parameters. The constructor blocks until a pipe has delivered its first samples.
    """

    def __init__(
        self,
        source: FileInput,
        *,
        realtime: bool = False,
        raw_rate: int | None = None,
        encoding: Encoding | None = None,
        channel: int | None = None,
    ) -> None:
        chunk_s = LIVE_CHUNK_S if realtime else FILE_CHUNK_S
        self._file = AudioFile(
            source, raw_rate=raw_rate, encoding=encoding, channel=channel, chunk_s=chunk_s
        )
        self.sample_rate, self.is_live = self._file.sample_rate, self._file.is_live
        self._is_paced = realtime and not self.is_live
        self._free_slots = threading.Semaphore(_MAX_QUEUED_CHUNKS)
        self._is_started = self._is_closed = False

    async def __aiter__(self) -> AsyncGenerator[Chunk]:
        queue: _Queue = asyncio.Queue()
        self._is_started = True
        # A daemon, because nothing can interrupt a read from an idle pipe.
        arguments = (asyncio.get_running_loop(), queue)
        threading.Thread(target=self._read_chunks, args=arguments, daemon=self.is_live).start()
        due_time = time.monotonic()
        try:
            while (item := await queue.get()) is not None:
                if isinstance(item, Exception):
                    raise item
                self._free_slots.release()
                if self._is_paced:
                    due_time += item.samples.size / self.sample_rate
                    await asyncio.sleep(due_time - time.monotonic())
                    item = item._replace(captured_at=due_time)
                yield item
        finally:
            self.close()

    def close(self) -> None:
        self._is_closed = True
        self._free_slots.release()
        if not self._is_started:  # otherwise the reader thread closes it, between two reads
            self._file.close()

    def _read_chunks(self, loop: asyncio.AbstractEventLoop, queue: _Queue) -> None:
        last_item = None
        try:
            with self._file:
                for chunk in self._file.read_chunks():
                    while not (self._is_closed or self._free_slots.acquire(timeout=0.2)):
                        if not threading.main_thread().is_alive():
                            return
                    if self._is_closed:
                        return
                    loop.call_soon_threadsafe(queue.put_nowait, chunk)
        except Exception as error:  # re-raised on the event loop
            last_item = error
        with suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(queue.put_nowait, last_item)
