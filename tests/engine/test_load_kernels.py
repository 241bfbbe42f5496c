import subprocess
import sys

from tests.support import ROOT

# In a new process, because other tests have loaded every kernel in this one.
SCRIPT = """
import gc, sys
import numba, numpy as np, soxr
import streamverify as sv
from streamverify.engine.processor import load_kernels
from tests.support import RATE, convert_to_pcm, get_voice

def list_signatures():
    kernels = [each for each in gc.get_objects() if type(each) is numba.core.registry.CPUDispatcher]
    return {(kernel.__name__, signature) for kernel in kernels for signature in kernel.signatures}

model = sv.load_model()
profile = sv.Profile.from_bytes(sys.stdin.buffer.read())
load_kernels(model)
loaded = list_signatures()
assert loaded
for rate in (RATE, 8_000):
    samples = convert_to_pcm(soxr.resample(get_voice("ada"), RATE, rate))
    for processor in (
        sv.Verifier(model, profile, sample_rate=rate),
        sv.Listener(model, [profile], sample_rate=rate),
    ):
        for chunk in np.array_split(samples, 100):
            processor.feed(chunk)
        assert processor.finish().verdict == "accept"
print(list_signatures() - loaded)
"""


def test_a_live_stream_loads_no_further_kernel(profiles):
    command = [sys.executable, "-c", SCRIPT]
    output = subprocess.check_output(command, input=profiles["ada"].to_bytes(), cwd=ROOT)
    assert output.decode().strip() == "set()"
