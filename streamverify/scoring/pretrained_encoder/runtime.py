"""Opening ONNX graphs."""

from typing import Any

from streamverify.errors import ModelError


def create_session(graph: bytes, source: str) -> Any:
    """A single-threaded CPU session: streams, not operators, run in parallel."""
    import onnxruntime  # noqa: PLC0415 - the built-in models start faster without it

    onnxruntime.disable_telemetry_events()  # the host program may have loaded it first
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 4
    try:
        return onnxruntime.InferenceSession(graph, options, ["CPUExecutionProvider"])
    except Exception as error:  # ONNX Runtime's errors share no other base class
        raise ModelError(f"{source} cannot be loaded as an ONNX graph: {error}") from error
