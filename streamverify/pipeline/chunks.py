"""The base class of audio sources."""

from abc import ABC, abstractmethod
from collections.abc import AsyncGenerator
from typing import Self

from streamverify.audio.samples import Chunk

__all__ = ["Chunk", "Source"]


class Source(ABC):
    """Yields chunks, once. The end of the iteration, or of `async with`, closes it."""

    sample_rate: int
    is_live = True  # the audio arrives as it is spoken

    @abstractmethod
    def __aiter__(self) -> AsyncGenerator[Chunk]: ...

    @abstractmethod
    def close(self) -> None: ...

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        self.close()
