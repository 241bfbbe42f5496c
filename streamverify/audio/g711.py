"""ITU-T G.711 companding: 8-bit mu-law and A-law."""

from collections.abc import Buffer
from typing import Literal

import numpy as np
from numpy.typing import NDArray

type Law = Literal["mulaw", "alaw"]


def _build_mu_law_table() -> NDArray[np.int16]:
    code = ~np.arange(256) & 0xFF
    magnitude = ((((code & 0x0F) << 3) + 0x84) << (code >> 4 & 7)) - 0x84
    return np.asarray(np.where(code & 0x80, -magnitude, magnitude), np.int16)


def _build_a_law_table() -> NDArray[np.int16]:
    code = np.arange(256) ^ 0x55
    mantissa, segment = ((code & 0x0F) << 4) + 8, code >> 4 & 7
    magnitude = np.where(segment, (mantissa + 0x100) << segment >> 1, mantissa)
    return np.asarray(np.where(code & 0x80, magnitude, -magnitude), np.int16)


_TABLES = {"mulaw": _build_mu_law_table(), "alaw": _build_a_law_table()}
_SORTED_MU_LAW_CODES = np.argsort(_TABLES["mulaw"]).astype(np.uint8)
_MU_LAW_BIN_EDGES = np.convolve(np.sort(_TABLES["mulaw"]), [0.5, 0.5], "valid")


def decode_g711(data: Buffer, law: Law) -> NDArray[np.int16]:
    """
    >>> decode_g711(b"\\xff\\x80", "mulaw")
    array([    0, 32124], dtype=int16)
    """
    return _TABLES[law][np.frombuffer(data, np.uint8)]


def encode_mu_law(samples: NDArray[np.int16]) -> bytes:
    """Return the code of the nearest mu-law value for each sample."""
    return bytes(_SORTED_MU_LAW_CODES[np.searchsorted(_MU_LAW_BIN_EDGES, samples)].tobytes())
