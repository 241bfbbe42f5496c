"""The delay that the Wyoming proxy adds, for one satellite and for twenty at once on one core.

Usage: python -m benchmarks.proxy [--model MODEL]

Commands are 1.5 to 4 s of real speech, sent in real time in Home Assistant's 10 ms chunks. A third
are by strangers. The recognizer answers at once and no silence follows the speech, so nothing hides
the final decision's time. The speaker is published on Mosquitto, with its default settings.
"""

import argparse
import asyncio
import os
import subprocess
import tempfile
import time
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import psutil

import streamverify as sv
from benchmarks.common import COMMAND, print_table, read_session_pairs
from tests.mqtt.mosquitto import Mosquitto
from tests.support import RATE, convert_to_pcm
from tests.wyoming.peers import ScriptedRecognizer, connect_client, find_free_ports

SATELLITE_COUNT, COMMAND_COUNT = 20, 60
SPEAKER_COUNT, ENROLLED_COUNT = 6, 4


@dataclass(frozen=True)
class CommandResult:
    transcript: str
    delay_s: float


async def send_commands(port, commands):
    results = []
    for samples in commands:
        async with connect_client(port) as client:
            await client.start_utterance()
            await client.send_audio(samples, is_realtime=True)
            stopped_at = time.perf_counter()
            event = await client.finish_utterance()
            results.append(CommandResult(event.data["text"], time.perf_counter() - stopped_at))
    return results


async def measure_delays(ports, recognizer_port, commands, process):
    """Yield a table row for one satellite, then one for all, with the same commands."""
    expected_audio = {convert_to_pcm(samples).tobytes() for samples in commands}
    expected_transcripts = None
    for satellite_count in (1, SATELLITE_COUNT):
        cpu_before_s = sum(process.cpu_times()[:2])
        async with ScriptedRecognizer(recognizer_port) as recognizer:
            size = len(commands) // satellite_count
            batches = await asyncio.gather(
                *(
                    send_commands(port, commands[index * size : (index + 1) * size])
                    for index, port in enumerate(ports[:satellite_count])
                )
            )
        results = [result for batch in batches for result in batch]
        transcripts = [result.transcript for result in results]
        expected_transcripts = expected_transcripts or transcripts
        audio = set(map(recognizer.get_audio, range(len(recognizer.connections))))
        delays_ms = 1e3 * np.array([result.delay_s for result in results])
        yield [
            satellite_count,
            *(f"{delay:.0f}" for delay in np.percentile(delays_ms, [50, 95, 100])),
            f"{1e3 * (sum(process.cpu_times()[:2]) - cpu_before_s) / len(results):.0f}",
            f"{len(audio & expected_audio)} of {len(commands)}",
            sum(a == b for a, b in zip(transcripts, expected_transcripts, strict=True)),
            sum(text.startswith("[verified") for text in transcripts),
        ]


async def collect_rows(rows):
    return [row async for row in rows]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="default")
    options = parser.parse_args()
    voices, random = read_session_pairs(SPEAKER_COUNT), np.random.default_rng(0)
    commands = []
    for index in range(COMMAND_COUNT):
        _, samples = voices[index % SPEAKER_COUNT]
        start = 4 * RATE * (index // SPEAKER_COUNT)
        commands.append(samples[start : start + round(random.uniform(1.5, 4) * RATE)])

    with ExitStack() as stack:
        directory = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        model = sv.load_model(options.model)
        with sv.Store(directory / "speakers.db") as store:
            for index, (samples, _) in enumerate(voices[:ENROLLED_COUNT]):
                store.enroll(f"speaker {index}", model, [(samples[: 25 * RATE], RATE)])
        broker = stack.enter_context(Mosquitto(directory))
        recognizer_port, *ports = find_free_ports(1 + SATELLITE_COUNT)
        proxy = subprocess.Popen(
            [
                *("taskset", "--cpu-list", str(max(os.sched_getaffinity(0))), *COMMAND, "wyoming"),
                *("--stt", f"tcp://127.0.0.1:{recognizer_port}", "--tag-speaker"),
                *("--broker", broker.url, "--model", options.model),
                *("--store", directory / "speakers.db"),
                *(f"--listen=tcp://127.0.0.1:{port}" for port in ports),
            ],
            env=os.environ | {"XDG_STATE_HOME": str(directory)},
            stdout=subprocess.PIPE,
            text=True,
        )
        stack.enter_context(proxy)
        stack.callback(proxy.terminate)
        next(line for line in proxy.stdout if f":{ports[-1]}" in line)
        process = psutil.Process(proxy.pid)
        rows = asyncio.run(collect_rows(measure_delays(ports, recognizer_port, commands, process)))
        header = ["Satellites", "Median, ms", "95th percentile", "Max", "CPU per command, ms"]
        print_table([*header, "Audio intact", "Same tag as with one", "Verified"], rows)
        print(f"Resident memory: {process.memory_info().rss >> 20} MiB")


if __name__ == "__main__":
    main()
