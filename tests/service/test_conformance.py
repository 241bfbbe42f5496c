import subprocess
import sys

import pytest

from tests.service.conformance import TransportConformance
from tests.support import ROOT


class DirectTransport:
    def __init__(self, harness):
        self._harness = harness

    def send_attempt(self, samples):
        return [event.to_dict() for event in self._harness.send_stream(samples)]

    def abandon_attempt(self, samples):
        self._harness.feed_stream(self._harness.open_stream(), samples)
        events = self._harness.collect_events() + self._harness.advance_clock(6)
        return [event.to_dict() for event in events]


class TestDirectCalls(TransportConformance):
    @pytest.fixture
    def transport(self, harness):
        return DirectTransport(harness)


def test_the_service_its_tests_and_the_dashboard_need_no_mqtt_library():
    paths = [*ROOT.glob("streamverify/service/*.py"), *ROOT.glob("tests/service/*.py")]
    modules = [".".join(path.relative_to(ROOT).with_suffix("").parts) for path in paths]
    script = "import sys; sys.modules.update(aiomqtt=None, paho=None); import "
    script += ", ".join([*modules, "streamverify.dashboard.fleet"])
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=True)
