"""The models in the user's data directory, one subdirectory each, and which one is active."""

import os
import re
import shutil
import tempfile
from pathlib import Path

import platformdirs

from streamverify.common.outputs import open_text_output
from streamverify.errors import ModelError
from streamverify.model import files
from streamverify.model.model import Model

_NAME_PATTERN = re.compile(r"[a-z0-9][a-z0-9_-]{0,63}")
_MODEL_FILE, _ACTIVE_FILE = "model.svm", "active.txt"


def load_model(name_or_path: str | os.PathLike[str] | None = None) -> Model:
    """Load "default", "paper", a model file, or an installed model by name.

    Without an argument, the environment variable STREAMVERIFY_MODEL names it, or else it is the
    active model, which is "default" until another is installed.
    """
    if name_or_path is None:
        name_or_path = os.environ.get("STREAMVERIFY_MODEL")
    if not name_or_path:
        return load_named_model(get_active_name())
    if isinstance(name_or_path, str) and name_or_path in files.SHIPPED:
        return files.load_model(name_or_path)
    if Path(name_or_path).is_file():
        return files.load_model(name_or_path)
    return load_named_model(str(name_or_path))


def load_named_model(name: str) -> Model:
    path = get_model_path(name)
    return files.load_model(name if name in files.SHIPPED else path)


def get_models_directory() -> Path:
    return platformdirs.user_data_path("streamverify") / "models"


def get_model_path(name: str) -> Path:
    if name not in (names := list_names()):
        raise ModelError(f"there is no model {name}; give {', '.join(names)} or a file's path")
    return files.SHIPPED.get(name) or get_models_directory() / name / _MODEL_FILE


def list_names() -> list[str]:
    """The shipped models, then the installed ones."""
    names = (path.parent.name for path in get_models_directory().glob(f"*/{_MODEL_FILE}"))
    return [*files.SHIPPED, *sorted(filter(_NAME_PATTERN.fullmatch, names))]


def get_active_name() -> str:
    try:
        name = (get_models_directory() / _ACTIVE_FILE).read_text("utf-8-sig", "replace").strip()
    except FileNotFoundError, NotADirectoryError:
        return "default"
    return name or "default"


def activate_model(name: str) -> None:
    get_model_path(name)
    get_models_directory().mkdir(parents=True, exist_ok=True)
    with open_text_output(get_models_directory() / _ACTIVE_FILE, error_type=ModelError) as file:
        file.write(f"{name}\n")


def validate_new_name(name: str) -> None:
    if not _NAME_PATTERN.fullmatch(name):
        raise ModelError(f"a model's name has up to 64 of a-z, 0-9, - and _, got {name!r}")
    if name in list_names():
        raise ModelError(f"the model {name} exists; choose another name, or remove it first")


def add_model(name: str, model: Model) -> None:
    """The model appears whole or not at all."""
    validate_new_name(name)
    (directory := get_models_directory()).mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=directory, prefix=".") as temporary_directory:
        (staged := Path(temporary_directory, name)).mkdir()
        files.save_model(model, staged / _MODEL_FILE)
        staged.rename(directory / name)


def remove_model(name: str) -> None:
    """If it was active, "default" becomes active."""
    if name in files.SHIPPED:
        raise ModelError(f"{name} is part of the package, and cannot be removed")
    path = get_model_path(name)
    if get_active_name() == name:
        activate_model("default")
    path.unlink()  # first, so that an interruption leaves no incomplete model in the list
    shutil.rmtree(path.parent)
