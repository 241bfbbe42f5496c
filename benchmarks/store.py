"""The store's costs on each backend: `python -m benchmarks.store [SPEAKER_COUNT]`.

Every speaker is a copy of one short enrolment. Export and import run as commands, so that their
peak memory is that of a whole process. 10,000 speakers need about 13 GB of temporary disk space.
"""

import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import streamverify as sv
from streamverify.store import Budget, HistoryRecord
from streamverify.store.exports import open_export, write_export
from tests.store.postgres import PostgresServer

VOICES = Path(sv.__file__).with_name("voices")
ENROLLMENT_S = 5
# A child's peak memory starts at its parent's, so a small process launches the command.
LAUNCHER = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
print(f"{usage.ru_utime + usage.ru_stime:.1f} s of CPU, {usage.ru_maxrss / 1024:.0f} MB")
"""


def create_export(directory, model, speaker_count):
    samples, rate = sv.read_audio(VOICES / "ada-enrol.opus")
    with sv.Store(directory / "template.db") as store:
        store.enroll("ada", model, [(samples[: ENROLLMENT_S * rate], rate)])
        store.export_to(directory / "template")
    with open_export(directory / "template") as export:
        (template,) = export
    copies = (
        replace(template, name=name, profiles=[replace(template.profiles[0], name=name)])
        for name in (f"speaker {index}" for index in range(speaker_count))
    )
    write_export(directory / "speakers", copies)
    return directory / "speakers"


def measure_command(location, *arguments):
    command = [sys.executable, "-m", "streamverify", *arguments, "--store", location]
    start_s = time.perf_counter()
    usage = subprocess.check_output([sys.executable, "-c", LAUNCHER, *command], text=True)
    return f"{time.perf_counter() - start_s:.1f} s, {usage.strip()}"


def measure_call(function, repeat_count=50):
    durations_s = []
    for _ in range(repeat_count):
        start_s = time.perf_counter()
        function()
        durations_s.append(time.perf_counter() - start_s)
    return f"{1000 * statistics.median(durations_s):.2f} ms"


def measure_backend(location, model, export_path):
    yield "speakers import", measure_command(location, "speakers", "import", export_path)
    export_path.unlink()
    yield "speakers export", measure_command(location, "speakers", "export", export_path)
    yield "speakers list --json", measure_command(location, "speakers", "list", "--json")
    with sv.Store(location) as store:

        def update_budgets():
            with store.lock_budgets(["gateway", "name"]) as budgets:
                budgets["gateway"] = budgets["name"] = Budget(1, time.time(), time.time() + 60)

        revision = store.get_changes().revision
        record = HistoryRecord(time=time.time(), verdict="accept", reason="", speaker="speaker 0")
        yield "poll for changes", measure_call(lambda: store.get_changes(revision))
        yield "load a profile", measure_call(lambda: store.profile("speaker 0", model))
        yield "update two budgets", measure_call(update_budgets)
        yield "record 100 decisions", measure_call(lambda: store.record_history([record] * 100))


def main(speaker_count=10_000):
    model = sv.load_model("default")
    with tempfile.TemporaryDirectory() as directory, PostgresServer() as server:
        export_path = create_export(Path(directory), model, int(speaker_count))
        print(f"{speaker_count} speakers, an export of {export_path.stat().st_size / 1e9:.1f} GB")
        locations = {"SQLite": f"{directory}/speakers.db", "PostgreSQL": server.create_database()}
        for backend_name, location in locations.items():
            for operation, result in measure_backend(location, model, export_path):
                print(f"{backend_name}: {operation}: {result}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
