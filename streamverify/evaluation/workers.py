"""Mapping a function over all cores, on forked processes where that is safe."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Collection
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from typing import Any

from threadpoolctl import threadpool_limits

from streamverify.common.parallel import map_threads
from streamverify.errors import StreamVerifyError

_MAX_ITEMS_PER_TASK = 8

_worker_function: Callable[[Any], Any]


def map_workers[Item, Result](
    function: Callable[[Item], Result], items: Collection[Item]
) -> list[Result]:
    """Items and results must be picklable; `function` need not be.

    Threads lose about a quarter of their time to the GIL between kernels. A forked process shares
    the loaded model and kernels, where a spawned one would take a second to load its own. Forking
    is safe only on Linux, in a process without other threads.
    """
    worker_count = min(os.process_cpu_count() or 1, len(items))
    if worker_count < 2 or sys.platform != "linux" or threading.active_count() > 1:
        return list(map_threads(function, items))
    items_per_task = min(len(items) // (32 * worker_count) + 1, _MAX_ITEMS_PER_TASK)
    context = multiprocessing.get_context("fork")
    with (
        threadpool_limits(1),
        ProcessPoolExecutor(worker_count, context, _initialize_worker, (function,)) as pool,
    ):
        try:
            return list(pool.map(_call_worker_function, items, chunksize=items_per_task))
        except BrokenProcessPool as error:
            raise StreamVerifyError("a worker process was killed; is memory exhausted?") from error


def _initialize_worker(function: Callable[[Any], Any]) -> None:
    global _worker_function
    _worker_function = function
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent cancels the remaining items
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _call_worker_function(item: Any) -> Any:
    return _worker_function(item)
