"""A table of thresholds in a model file."""

import numpy as np

from streamverify.common.archive import Arrays, validate_array
from streamverify.decision.calibration import ThresholdTable


def flatten_table(table: ThresholdTable, prefix: str) -> Arrays:
    return {
        f"{prefix}.rates": table.rates,
        f"{prefix}.accept_thresholds": table.accept_thresholds,
        f"{prefix}.reject_threshold": np.array([table.reject_threshold]),
    }


def read_table(arrays: Arrays, prefix: str) -> ThresholdTable:
    rates = validate_array(arrays[f"{prefix}.rates"], np.float64, range(2, 100))
    if not (np.diff(rates, prepend=0) > 0).all():
        raise ValueError(f"{prefix}.rates must be positive and increasing, got {rates.tolist()}")
    accept = validate_array(arrays[f"{prefix}.accept_thresholds"], np.float64, len(rates))
    reject = validate_array(arrays[f"{prefix}.reject_threshold"], np.float64, 1)
    return ThresholdTable(rates, accept, reject.item())
