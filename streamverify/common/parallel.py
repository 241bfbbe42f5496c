"""A thread pool over all cores. The kernels, BLAS and the decoder all release the GIL."""

import os
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor

from threadpoolctl import threadpool_limits


def map_threads[Item, Result](
    function: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Result]:
    """`map` in order, with only a few results in memory at a time."""
    core_count = os.process_cpu_count() or 1
    with threadpool_limits(1), ThreadPoolExecutor(core_count) as pool:
        yield from pool.map(function, items, buffersize=2 * core_count)
