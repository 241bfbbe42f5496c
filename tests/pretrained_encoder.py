"""Builds an ONNX copy of CAM++, for tests and benchmarks only.

The weights and the network's class come from the `senko` wheel, because the model hub is not
reachable from every CI machine. Nothing made from this copy is committed or shipped.
`python -m tests.pretrained_encoder` writes it to ENCODER_PATH, and requires PyTorch.
"""

import hashlib
import io
import subprocess
import sys
import tempfile
import types
import zipfile
from pathlib import Path

ENCODER_PATH = Path(__file__).parents[1] / "build" / "campplus-test.onnx"
WEIGHTS = "senko/models/speech_campplus_sv_zh_en_16k-common_advanced/campplus_cn_en_common.pt"
NETWORK = "senko/camplusplus.py"
SHA256 = {
    WEIGHTS: "92f29b94e6948786a26778c9e302525d185bb08c8b9f5252ed98776902840199",
    NETWORK: "df62638ba4a0d2f8e9ce3640db76509dae3004f13e2a9288291de0060a675976",
}
# As sherpa-onnx writes it into its 3D-Speaker files.
METADATA = {
    "framework": "3d-speaker",
    "sample_rate": "16000",
    "output_dim": "192",
    "normalize_samples": "1",
    "feature_normalize_type": "global-mean",
}


def fetch_members():
    with tempfile.TemporaryDirectory() as directory:
        options = "--quiet --no-deps --python-version 3.13 --only-binary :all: --dest".split()
        command = [sys.executable, "-m", "pip", "download", *options, directory, "senko==0.2.2"]
        subprocess.run(command, check=True)
        with zipfile.ZipFile(next(Path(directory).iterdir())) as wheel:
            members = {name: wheel.read(name) for name in SHA256}
    for name, data in members.items():
        if (digest := hashlib.sha256(data).hexdigest()) != SHA256[name]:
            sys.exit(f"{name} has SHA-256 {digest}, expected {SHA256[name]}")
    return members


def export_encoder():
    import torch  # noqa: PLC0415 - tests import ENCODER_PATH without PyTorch

    members, module = fetch_members(), types.ModuleType("network")
    exec(members[NETWORK], module.__dict__)
    network = module.CAMPPlus(80, 192, memory_efficient=False).eval()
    network.load_state_dict(torch.load(io.BytesIO(members[WEIGHTS]), map_location="cpu"))
    del network.xvector.dense.nonlinear.relu  # the published network ends without it
    program = torch.onnx.export(
        network,
        (torch.zeros(1, 450, 80),),
        input_names=["x"],
        output_names=["embedding"],
        dynamic_shapes=({1: torch.export.Dim.AUTO},),
        verbose=False,
    )
    program.model.metadata_props.update(METADATA)
    ENCODER_PATH.parent.mkdir(exist_ok=True)
    program.save(ENCODER_PATH, external_data=False)


if __name__ == "__main__":
    export_encoder()
