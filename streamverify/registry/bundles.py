"""One file that moves an installed model, with its pretrained encoder, to another machine."""

import tempfile
from pathlib import Path

from streamverify.common import archive
from streamverify.common.outputs import open_output
from streamverify.errors import ModelError
from streamverify.model.files import MAX_MODEL_BYTES, load_model
from streamverify.model.pretrained_files import get_encoder_path
from streamverify.registry import installed
from streamverify.scoring.pretrained_encoder.network import MAX_ENCODER_BYTES

_KIND, _FORMAT = "model bundle", 1


def export_model(name: str, path: Path) -> None:
    encoder = installed.load_named_model(name).pretrained_encoder
    sources = {"model": installed.get_model_path(name)}
    if encoder:
        sources["encoder"] = encoder.path
    arrays = {key: archive.convert_to_array(source.read_bytes()) for key, source in sources.items()}
    header = {"name": name, "encoder_sha256": encoder and encoder.sha256}
    with open_output(path, _KIND, error_type=ModelError) as file:
        file.write(archive.pack(_KIND, _FORMAT, header, arrays))


def import_model(path: Path, name: str | None = None) -> str:
    """Returns the installed name, by default the exported one."""
    data = archive.read_bounded_file(path, MAX_MODEL_BYTES + MAX_ENCODER_BYTES, ModelError)
    with tempfile.TemporaryDirectory() as directory:
        model_path = Path(directory, "model.svm")
        with archive.unpack(data, _KIND, _FORMAT, str(path), ModelError) as (header, arrays):
            name = name or str(header["name"])
            arrays["model"].tofile(model_path)
            if header["encoder_sha256"]:
                arrays["encoder"].tofile(
                    get_encoder_path(Path(directory), header["encoder_sha256"])
                )
        installed.add_model(name, load_model(model_path))
    return name
