"""Selecting the model, and preparing the process to score with it."""

import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from streamverify.model.model import Model


def open_model(name: str | None, feature_mapping: bool = False) -> Model:
    from streamverify import load_model

    model = load_model(name)
    return model.configured(feature_mapping=True) if feature_mapping else model


def exclude_scipy() -> None:
    """Make scipy unimportable. numba loads its BLAS if it can, although no kernel calls it."""
    sys.modules.setdefault("scipy", None)  # type: ignore[arg-type]


def get_model_path(name: str | None) -> Path | None:
    """The file that `--model` names, so that no output replaces it."""
    name = name or os.environ.get("STREAMVERIFY_MODEL")
    return Path(name) if name else None
