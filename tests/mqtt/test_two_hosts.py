"""Two workers on PostgreSQL, with the database, the broker and a worker killed under load."""

import itertools
import threading
import time
from collections import defaultdict
from contextlib import contextmanager

import numpy as np

import streamverify as sv
from tests.mqtt.messages import create_stream
from tests.service.harness import encode_wav
from tests.store.postgres import PostgresServer
from tests.support import RATE, get_enrollment_audio, get_voice, wait_until

SITES = ("home", "office")
TICK_S = 0.064


class Load(threading.Thread):
    """Real-time attempts that outlast a worker's restart, clips that adapt, and clips of cy."""

    def __init__(self, client):
        super().__init__()
        self._client, self._stop_event, self.tick_index = client, threading.Event(), 0

    def run(self):
        # A worker that sees only the end of this attempt would accept it.
        takeover = np.concatenate([get_voice("ben", 3), get_voice("ada", 17)])
        ada, cy, streams = encode_wav(get_voice("ada", 8)), encode_wav(get_voice("cy", 4)), []
        while not self._stop_event.wait(TICK_S):
            index = self.tick_index = self.tick_index + 1
            site = SITES[index // 16 % 2]
            if index % 16 == 0:
                streams.append(iter(create_stream(takeover, f"{site}/{index}/audio/ada", index)))
                self._client.publish(f"streamverify/{site}/adapt/clip/ada/{index}", ada, qos=0)
            if index % 8 == 0:
                self._client.publish(f"streamverify/{site}/cy/clip/cy/{index}", cy)
            self._client.publish_all(m for stream in streams for m in itertools.islice(stream, 1))

    def stop(self):
        self._stop_event.set()
        self.join()


def test_nothing_is_lost_decided_twice_or_accepted_after_deletion(
    broker, client, start_command, model, monkeypatch
):
    def start_worker(site):
        options = ["--site", site, "--adapt", f"{site}/adapt", "--backoff", 0]
        return start_command("serve", *options, expected="Serving on")

    def wait_for_accepts(name):
        """Wait until both workers accept a clip of `name` that is sent from now on."""
        start_index, gateway = load.tick_index, "adapt" if name == "ada" else name

        def get_accepting_workers():
            events = client.get_events(f"+/{gateway}", "decision")
            recent = [event for event in events if int(event["request"]) > start_index]
            return {event["worker"] for event in recent if event["verdict"] == "accept"}

        wait_until(lambda: get_accepting_workers() == set(SITES))

    @contextmanager
    def restart_server(server):
        server.kill()
        yield
        server.start()

    @contextmanager
    def restart_worker():
        workers[0].kill()
        yield
        workers.append(start_worker(SITES[0]))

    with PostgresServer() as postgres, sv.Store(url := postgres.create_database()) as store:
        monkeypatch.setenv("STREAMVERIFY_STORE", url)
        store.enroll("ada", model, [(get_enrollment_audio("ada"), RATE)])
        workers, load, deleted_indices = [start_worker(site) for site in SITES], Load(client), set()
        load.start()
        try:
            outages = [restart_server(postgres), restart_server(broker), restart_worker()]
            for index, outage in enumerate(outages):
                store.enroll("cy", model, [(get_voice("cy", 15, session=0), RATE)])
                store.enroll(f"new {index}", model, [(get_voice("di", 10, session=0), RATE)])
                wait_for_accepts("cy")
                store.delete("cy")
                deleted_at = load.tick_index + 1
                time.sleep(1)  # the documented delay, for a store that fails right after a change
                with outage:
                    time.sleep(1.5)
                wait_for_accepts("ada")
                deleted_indices.update(range(deleted_at, load.tick_index - 16))
        finally:
            load.stop()
        for worker in workers[1:]:
            worker.terminate()
            assert worker.wait(20) == 0
        assert [speaker.name for speaker in store.speakers()] == ["ada", "new 0", "new 1", "new 2"]
        assert store.get_speaker("ada").version >= len(client.get_events("+/+", "adapted")) > 0
        assert not any(postgres.password in worker.read_log() for worker in workers)

    results = defaultdict(set)
    for event in client.get_events("+/+", "decision"):
        results[event["gateway"], event["request"]].add((event["verdict"], event["reason"]))
    assert [key for key, values in results.items() if len(values) > 1] == []
    after_deletion = [results.get(("cy", str(index)), set()) for index in deleted_indices]
    verdicts = {verdict for values in after_deletion for verdict, _ in values}
    assert verdicts
    assert "accept" not in verdicts
