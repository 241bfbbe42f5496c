"""Drives a Service from synchronous tests, on clocks that they can advance."""

import asyncio
import io
import time

import soundfile

from streamverify.service.policy import Policies, Policy
from streamverify.service.requests import Address, Request
from streamverify.service.service import Service
from streamverify.service.settings import ServiceSettings
from tests.support import RATE, convert_to_pcm

ACCEPT, REJECT = "accept:match", "reject:mismatch"
BACKOFF = ["error:backoff", "undecided:refused"]


def encode_wav(samples, sample_rate=RATE):
    file = io.BytesIO()
    soundfile.write(file, convert_to_pcm(samples), sample_rate, format="WAV")
    return file.getvalue()


def summarize_events(events):
    """Return `verdict:reason` or `event:reason` for each decision, lapse and error."""
    values = [event if isinstance(event, dict) else event.to_dict() for event in events]
    return [f"{v.get('verdict', v['event'])}:{v['reason']}" for v in values if "reason" in v]


class ServiceHarness:
    def __init__(self, store, model, policy=None, **settings):
        self.store, self.replies, self.operator_replies = store, [], []
        self.offset_s = self.wall_offset_s = 0.0
        settings.setdefault("policies", Policies(policy or Policy()))
        self.service = Service(
            store,
            model,
            ServiceSettings(**settings),
            clock=lambda: time.monotonic() + self.offset_s,
            wall_clock=lambda: time.time() + self.wall_offset_s,
        )
        self.service.observers.append(self.operator_replies.append)
        self._runner, self._is_stopped = asyncio.Runner(), False
        self._runner.run(self.service.__aenter__())

    def stop(self):
        if not self._is_stopped:
            self._is_stopped = True
            self._runner.run(self.service.__aexit__())
            self._runner.close()
        return self._take_events()

    def run_until(self, condition, timeout_s=30):
        async def poll():
            async with asyncio.timeout(timeout_s):
                while not condition():  # noqa: ASYNC110
                    await asyncio.sleep(0.002)

        self._runner.run(poll())

    def collect_events(self):
        """Run until the service is idle, and return the events that gateways have received."""
        self.run_until(lambda: self.service.is_idle)
        return self._take_events()

    def wait_for_cache_update(self):
        previous = self.service.profiles.snapshot
        self.run_until(lambda: self.service.profiles.snapshot is not previous)
        return self.collect_events()

    def advance_clock(self, seconds):
        self.offset_s += seconds
        self.service.process_timeouts()
        return self.collect_events()

    def open_stream(self, name=None, gateway="home/door", **fields):
        request = Request(Address.parse(gateway), name=name, **fields)
        return self.service.open_stream(request, RATE, self.replies.append)

    def feed_stream(self, stream, samples):
        for start in range(0, len(samples), 1_024):
            stream.feed(convert_to_pcm(samples[start : start + 1_024]))
        return stream

    def send_stream(self, samples, name=None, gateway="home/door", **fields):
        self.feed_stream(self.open_stream(name, gateway, **fields), samples).end()
        return self.collect_events()

    def submit_clip(self, audio, name=None, gateway="home/door"):
        data = audio if isinstance(audio, bytes) else encode_wav(audio)
        request = Request(Address.parse(gateway), name=name)
        self.service.submit_clip(request, data, self.replies.append)

    def send_clip(self, audio, name=None, gateway="home/door"):
        self.submit_clip(audio, name, gateway)
        return self.collect_events()

    def _take_events(self):
        self.last_replies, self.replies[:] = list(self.replies), []
        return [reply.event for reply in self.last_replies]
