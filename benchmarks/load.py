"""`serve` on one core under many streams. Linux only; needs Mosquitto and two cores.

python -m benchmarks.load 300 500                   streams in 64 ms messages
python -m benchmarks.load 300 --hermes              16 ms Hermes frames, in utterances of 4 s
python -m benchmarks.load 1000 --seconds 40         overload: see `on_time_count`
python -m benchmarks.load 100 --burst               one more gateway sends its allowed bursts
python -m benchmarks.load 20 --soak 15              memory over 15 minutes
python -m benchmarks.load 50 -- --model campplus    options after -- go to `serve`

Latency runs from sending the message that completes a score to receiving that score, so the
service runs with `--scores`. Mosquitto has its default settings.
"""

import argparse
import json
import os
import socket
import statistics
import struct
import subprocess
import sys
import tempfile
import threading
import time
from collections import defaultdict
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import paho.mqtt.client as mqtt
import psutil

import streamverify as sv
from benchmarks.common import COMMAND, read_session_pairs
from streamverify.mqtt.reader import PacketReader
from streamverify.mqtt.wire import Packet
from tests.mqtt.messages import create_wav_frame
from tests.mqtt.mosquitto import Mosquitto
from tests.support import RATE, convert_to_pcm, wait_until

ENROLLED_COUNT, SPEAKER_COUNT = 5, 8
UTTERANCE_FRAMES = 250
ON_TIME_S = 0.15
RAMP_S, TICK_S = 4.0, 0.004


def connect_client(port):
    client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2)
    client.connect("127.0.0.1", port)
    client.socket().setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    while not client.is_connected():
        client.loop(0.01)
    return client


def open_publisher(port):
    """Return a connected socket. paho's publish would cost more than the service's scoring."""
    client = connect_client(port)
    publisher = client.socket().dup()
    publisher.setblocking(True)
    return publisher


def encode_publish(topic, payload):
    body = struct.pack(">H", len(topic)) + topic.encode() + payload
    header, length = [0x30], len(body)
    while length >= 0x80:
        header.append(length & 0x7F | 0x80)
        length >>= 7
    return bytes([*header, length]) + body


@dataclass
class Fleet:
    stream_count: int
    is_hermes: bool
    recordings: list

    @property
    def message_size(self):
        return 256 if self.is_hermes else 1_024

    def get_samples(self, stream_index, sequence):
        recording, size = self.recordings[stream_index % SPEAKER_COUNT], self.message_size
        start = (stream_index * 7_919 + sequence * size) % (recording.size - size)
        return recording[start : start + size]

    def encode_message(self, stream_index, sequence):
        samples = self.get_samples(stream_index, sequence)
        if not self.is_hermes:
            payload = Packet(1, sequence, RATE, samples, is_continuous=True).encode()
            return encode_publish(f"streamverify/load/{stream_index}/audio", payload)
        topic = f"hermes/audioServer/{stream_index}/audioFrame"
        frame = encode_publish(topic, create_wav_frame(samples.tobytes()))
        if sequence % UTTERANCE_FRAMES:
            return frame
        boundary = json.dumps({"siteId": str(stream_index), "sessionId": str(sequence)})
        return encode_publish("hermes/asr/startListening", boundary.encode()) + frame

    def find_sequence(self, event):
        """Return the sequence number of the message that completed a score."""
        offset = int(event["request"]) if self.is_hermes else 0
        return offset + -(-round(event["time_s"] * RATE) // self.message_size) - 1


def send_bursts(port, recording, delay_s):
    """Send 230 s of audio as one stream, and 3 s later 40 clips from another gateway."""
    audio, clip = (
        np.resize(recording, 230 * RATE),
        create_wav_frame(recording[: 3 * RATE].tobytes(), 0),
    )
    packets = [
        Packet(1, index, RATE, part, is_continuous=True).encode()
        for index, part in enumerate(audio[: audio.size // 1_024 * 1_024].reshape(-1, 1_024))
    ]
    stream = b"".join(encode_publish("streamverify/burst/0/audio", packet) for packet in packets)
    with open_publisher(port) as publisher:
        time.sleep(delay_s)
        publisher.sendall(stream)
        time.sleep(3)
        publisher.sendall(40 * encode_publish("streamverify/burst/1/clip", clip))
        time.sleep(1)


@contextmanager
def start_worker(directory, broker, core, options):
    log_path = directory / "serve.log"
    arguments = ["--hermes", "--scores", "--store", directory / "store", "--broker", broker.url]
    with log_path.open("w") as log:
        command = ["taskset", "-c", str(core), *COMMAND, "serve", *arguments, *options]
        process = subprocess.Popen(command, stdout=log, stderr=log)
    try:
        wait_until(lambda: "Serving" in log_path.read_text() or process.poll() is not None, 300)
        assert process.poll() is None, log_path.read_text()
        yield psutil.Process(process.pid)
    finally:
        process.terminate()
        process.wait()


def measure_load(fleet, port, worker, duration_s):
    """Stream in real time, and summarize the second half of the run."""
    period_s, count = fleet.message_size / RATE, fleet.stream_count
    first_rounds = [round(index / count * RAMP_S / period_s) for index in range(count)]
    sent_at = np.zeros((count, round(duration_s / period_s) + 1))
    subscriber, received = connect_client(port), []
    kinds = ("score", "decision", "gap", "error")
    subscriber.subscribe([(f"streamverify/+/+/{kind}", 0) for kind in kinds])
    reader = PacketReader(
        subscriber, lambda message: received.append((time.monotonic(), message.payload))
    )
    idle_bytes, position, start_cpu_s = worker.memory_info().rss, 0, None
    with closing(open_publisher(port)) as publisher:
        started_at = time.monotonic()
        while (elapsed_s := time.monotonic() - started_at) < duration_s:
            if start_cpu_s is None and elapsed_s >= duration_s / 2:
                start_cpu_s = sum(worker.cpu_times()[:2])
            messages, end = [], int(elapsed_s / period_s * count)
            for round_index, index in (divmod(p, count) for p in range(position, end)):
                if (sequence := round_index - first_rounds[index]) >= 0:
                    sent_at[index, sequence] = started_at + elapsed_s
                    messages.append(fleet.encode_message(index, sequence))
            position = end
            publisher.sendall(b"".join(messages))
            reader.read_packets()
            time.sleep(TICK_S)
        cpu_fraction = (sum(worker.cpu_times()[:2]) - start_cpu_s) / (duration_s / 2)
    subscriber.disconnect()
    return {
        "stream_count": count,
        **summarize_events(fleet, received, sent_at, started_at + duration_s / 2),
        "cpu_percent": round(100 * cpu_fraction),
        "mb_per_stream": round((worker.memory_info().rss - idle_bytes) / count / 1e6, 2),
    }


def summarize_events(fleet, received, sent_at, window_start):
    """A stream is on time if it lost nothing, and 95% of its scores took at most ON_TIME_S."""
    events = [json.loads(payload) | {"received_at": at} for at, payload in received]
    events = [event for event in events if event["site"] != "burst"]
    faults = [e for e in events if e["event"] in ("error", "gap") or e.get("reason") == "expired"]
    faulty = {event["gateway"] for event in faults}
    recently_faulty = {e["gateway"] for e in faults if e["received_at"] > window_start}
    scores = [e for e in events if e["event"] == "score" and e["received_at"] > window_start]
    latencies_s, transit_s = defaultdict(list), []
    for score in scores:
        if score["gateway"] not in faulty:
            latency_s = (
                score["received_at"] - sent_at[int(score["gateway"]), fleet.find_sequence(score)]
            )
            latencies_s[score["gateway"]].append(latency_s)
            transit_s.append(latency_s - score["lag_s"])
    median_transit_s = statistics.median(transit_s or [np.inf])
    for score in scores:  # a resumed stream's time restarts, so only the service's lag is known
        if score["gateway"] in faulty and score["gateway"] not in recently_faulty:
            latencies_s[score["gateway"]].append(score["lag_s"] + median_transit_s)
    all_s = np.concatenate([*latencies_s.values()] or [[np.inf]])
    return {
        "faulty_count": len(faulty),
        "served_count": len(latencies_s),
        "on_time_count": sum(bool(np.quantile(s, 0.95) <= ON_TIME_S) for s in latencies_s.values()),
        **{f"p{q}_ms": float(np.round(1000 * np.percentile(all_s, q))) for q in (50, 99, 100)},
    }


def measure_memory(fleet, port, worker, minutes):
    """Each gateway is replaced every 20 s, while one floods at 30 times real time."""
    rounds_per_minute = round(60 * RATE / fleet.message_size)
    with open_publisher(port) as publisher:
        started_at = time.monotonic()
        for index in range(minutes * rounds_per_minute + 1):
            time.sleep(max(started_at + 60 * index / rounds_per_minute - time.monotonic(), 0))
            for slot in range(fleet.stream_count):
                generation, sequence = divmod(index + 15 * slot, rounds_per_minute // 3)
                stream_index = 1 + slot + generation * fleet.stream_count
                publisher.sendall(fleet.encode_message(stream_index, sequence))
            for sequence in range(30 * index, 30 * (index + 1)):
                publisher.sendall(fleet.encode_message(0, sequence))
            if index % rounds_per_minute == 0:
                megabytes = worker.memory_info().rss / 1e6
                print(f"minute {index // rounds_per_minute}: {megabytes:.0f} MB", flush=True)


@contextmanager
def start_fleet(stream_count, is_hermes, serve_options):
    """Yield the fleet, the broker's port and the worker, which has the first core to itself."""
    sessions, cores = read_session_pairs(SPEAKER_COUNT), sorted(os.sched_getaffinity(0))
    fleet = Fleet(stream_count, is_hermes, [convert_to_pcm(later) for _, later in sessions])
    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        with sv.Store(directory / "store") as store:
            for index, (first, _) in enumerate(sessions[:ENROLLED_COUNT]):
                store.enroll(
                    f"speaker {index}", sv.load_model("default"), [(first[: 20 * RATE], RATE)]
                )
        os.sched_setaffinity(0, cores[1:])
        stack.callback(os.sched_setaffinity, 0, cores)
        broker = stack.enter_context(Mosquitto(directory))
        yield (
            fleet,
            broker.port,
            stack.enter_context(start_worker(directory, broker, cores[0], serve_options)),
        )


def run_load(stream_count, is_hermes=False, duration_s=20, has_burst=False, serve_options=()):
    with start_fleet(stream_count, is_hermes, serve_options) as (fleet, port, worker):
        if has_burst:
            arguments = [port, fleet.recordings[0], duration_s / 2 + 1]
            threading.Thread(target=send_bursts, args=arguments, daemon=True).start()
        return measure_load(fleet, port, worker, duration_s)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("stream_counts", type=int, nargs="+")
    parser.add_argument("--hermes", action="store_true")
    parser.add_argument("--burst", action="store_true")
    parser.add_argument("--seconds", type=float, default=20)
    parser.add_argument("--soak", type=int, metavar="MINUTES")
    split_index = [*sys.argv, "--"].index("--")
    arguments, options = parser.parse_args(sys.argv[1:split_index]), sys.argv[split_index + 1 :]
    for count in arguments.stream_counts:
        if arguments.soak:
            with start_fleet(count, arguments.hermes, options) as (fleet, port, worker):
                measure_memory(fleet, port, worker, arguments.soak)
        else:
            print(
                run_load(count, arguments.hermes, arguments.seconds, arguments.burst, options),
                flush=True,
            )


if __name__ == "__main__":
    main()
