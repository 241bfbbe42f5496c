"""The `kernel` decorator, and the two functions that numba does not vectorise."""

import logging
from collections.abc import Callable
from contextlib import suppress
from typing import Any, cast

import numba
import numpy as np
from numba.core import event

from streamverify.common.kernel_cache import KernelCache

_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract", "arcp", "nsz", "nnan"},
}


def kernel[Function: Callable[..., Any]](function: Function) -> Function:
    """Compile on first use, and cache the result if a cache directory is writable."""
    dispatcher = numba.njit(**_OPTIONS)(function)
    with suppress(RuntimeError):  # numba found no writable cache directory
        dispatcher._cache = KernelCache(function)
    return cast(Function, dispatcher)


class _CompileLogger(event.Listener):  # type: ignore[misc]
    """Logs once why the first run is slow."""

    has_logged = False

    def on_start(self, event: event.Event) -> None:
        if not self.has_logged and event.data["dispatcher"].__module__.startswith("streamverify"):
            self.has_logged = True
            logging.getLogger("streamverify").info("Compiling for this machine; please wait")

    def on_end(self, event: event.Event) -> None:
        pass


event.register("numba:compile", _CompileLogger())


@kernel
def fast_exp(x: np.float32) -> np.float32:
    """exp(x) to a few parts in a million, with x clamped to [-80, 80]."""
    power = min(max(x, np.float32(-80)), np.float32(80)) * np.float32(1.4426950408889634)
    whole = np.floor(power + np.float32(0.5))
    r = (power - whole) * np.float32(0.6931471805599453)
    series = np.float32(1 / 24) + r * (np.float32(1 / 120) + r * np.float32(1 / 720))
    series = np.float32(1 / 2) + r * (np.float32(1 / 6) + r * series)
    two_to_whole = np.int32((np.int32(whole) + 127) << 23).view(np.float32)
    return np.float32((np.float32(1) + r * (np.float32(1) + r * series)) * two_to_whole)


@kernel
def fast_log(x: np.float32) -> np.float32:
    """log(x) to float32 accuracy, for positive normal x."""
    bits = np.float32(x).view(np.int32)
    exponent = np.int32(bits - 0x3F3504F3) >> 23  # leaves a mantissa in [sqrt(1/2), sqrt(2))
    mantissa = np.int32(bits - (exponent << 23)).view(np.float32)
    z = (mantissa - np.float32(1)) / (mantissa + np.float32(1))
    w = z * z
    series = np.float32(2 / 3) + w * (np.float32(2 / 5) + w * np.float32(2 / 7))
    octaves = np.float32(np.int32(exponent)) * np.float32(0.6931471805599453)
    return np.float32(z * (np.float32(2) + w * series) + octaves)
