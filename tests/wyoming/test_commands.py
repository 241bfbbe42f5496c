"""`wyoming`, `enroll --satellite` and `remove-gateway` as processes, against Mosquitto."""

import asyncio
import json
import signal
import subprocess
from contextlib import closing

import pytest

from streamverify.mqtt.homeassistant import CONFIG_FILTER, create_config_message
from streamverify.service.requests import Address
from tests.mqtt.mosquitto import Mosquitto, RecordingClient
from tests.support import COMMAND, get_enrollment_audio, get_voice, run_cli
from tests.wyoming.peers import (
    TEXT,
    ScriptedRecognizer,
    find_free_ports,
    transcribe_audio,
    wait_for_condition,
)


@pytest.fixture
def start_proxy(spawn, store, tmp_path):
    async def start(recognizer, *options):
        (port,), log_path = find_free_ports(1), tmp_path / "proxy.log"
        with log_path.open("w") as log:
            process = spawn(
                *(*COMMAND, "wyoming", "--stt", f"tcp://127.0.0.1:{recognizer.port}"),
                *("--listen", f"home/kitchen=tcp://127.0.0.1:{port}", *options),
                stdout=log,
                stderr=log,
            )
        process.port, process.read_log = port, log_path.read_text
        await wait_for_condition(lambda: "Serving" in process.read_log() or process.poll(), 120)
        assert process.poll() is None, process.read_log()
        return process

    return start


async def test_commands_work_whether_the_broker_is_absent_running_or_frozen(start_proxy, tmp_path):
    broker, samples = Mosquitto(tmp_path), get_voice("ada", 4)
    expected = f"[verified speaker: ada] {TEXT}"
    async with ScriptedRecognizer() as recognizer:
        proxy = await start_proxy(recognizer, "--broker", broker.url, "--tag-speaker")
        assert await transcribe_audio(proxy.port, samples) == expected
        with broker, closing(RecordingClient(broker, ["#"])) as client:
            await wait_for_condition(lambda: client.get_status("wyoming") == "online")
            await transcribe_audio(proxy.port, get_voice("ben", 4))
            await wait_for_condition(
                lambda: (
                    "ben" in [s["speaker"] for s in client.get_events("home/kitchen", "speaker")]
                )
            )
            config = json.loads(client.get_payloads(CONFIG_FILTER)[-1])
            assert config["device"]["name"] == "home kitchen"

            broker.process.send_signal(signal.SIGSTOP)
            assert await transcribe_audio(proxy.port, samples) == expected
            assert "publication is unconfirmed" in proxy.read_log()
            broker.process.send_signal(signal.SIGCONT)

            proxy.terminate()
            assert proxy.wait(20) == 0
            await wait_for_condition(lambda: client.get_status("wyoming") == "offline")
    assert "Traceback" not in proxy.read_log()
    assert TEXT not in proxy.read_log()


async def test_a_speaker_enrolled_through_a_satellite_is_verified(start_proxy, spawn):
    async with ScriptedRecognizer() as recognizer:
        proxy = await start_proxy(recognizer, "--require-speaker")
        assert await transcribe_audio(proxy.port, get_voice("cy", 6)) == ""
        command = [*COMMAND, "enroll", "cy", "--satellite", "home/kitchen", "--seconds", 15]
        enrollment = spawn(*command, stdout=subprocess.DEVNULL)
        await wait_for_condition(lambda: "enrolling" in proxy.read_log(), 120)
        assert await transcribe_audio(proxy.port, get_enrollment_audio("cy")) == ""
        assert enrollment.wait(120) == 0
        async with asyncio.timeout(10):
            while await transcribe_audio(proxy.port, get_voice("cy", 6)) != TEXT:  # noqa: ASYNC110
                await asyncio.sleep(0.3)


async def test_a_restart_resumes_1500_gateways_and_one_can_be_removed(start_proxy, tmp_path):
    addresses = [Address("home", str(index)) for index in range(1_500)]
    with (
        Mosquitto(tmp_path) as broker,
        closing(RecordingClient(broker, ["streamverify/+/+/speaker"])) as client,
    ):
        for address in addresses:
            config = create_config_message(address, "wyoming")
            publication = client.publish(config.topic, config.payload, retain=True)
        publication.wait_for_publish(30)
        async with ScriptedRecognizer() as recognizer:
            proxy = await start_proxy(recognizer, "--broker", broker.url)
            # Well before the periodic repetition, which would hide a lost message.
            await wait_for_condition(lambda: len({m.topic for m in client.messages}) == 1_501, 18)
        run_cli("remove-gateway", "home/7", "--broker", broker.url)
        await wait_for_condition(lambda: "home/7 was removed" in proxy.read_log())
        error = run_cli("remove-gateway", "home/7", "--broker", broker.url, code=2).stderr
        assert "not announced" in error


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--stt localhost:1", "expected tcp://HOST:PORT"),
        ("--stt tcp://localhost:10301", "own --listen"),
        ("--stt tcp://localhost:1 --listen a/b=tcp://[::1]:2 --listen a/b=tcp://[::1]:3", "a/b"),
    ],
)
def test_invalid_options_are_named(options, message):
    assert message in run_cli("wyoming", *options.split(), code=2).stderr
