"""Real Assist pipelines on real speech. The tests share one installation."""

import subprocess
import time

import pytest

from tests.homeassistant.installation import (
    BROKER_OPTIONS,
    PASSWORD,
    VENV,
    get_speech,
    read_code_blocks,
)
from tests.support import COMMAND, find_program, wait_until

pytestmark = pytest.mark.timeout(600)
SPEAKER = "sensor.home_kitchen_speaker"
PROBABLE_SPEAKER = "sensor.home_kitchen_probable_speaker_unverified"
WHO_AM_I = "who am I"


def get_list_items(home, name):
    items = home.api.call_command("todo/item/list", entity_id=f"todo.{name}")["items"]
    return [item["summary"] for item in items]


def get_states(changes):
    return [change["state"] for change in changes]


def assert_commands_work(home):
    home.api.wait_for_state(SPEAKER, "nobody")
    for name in ("ben", "ada"):
        assert home.give_command(name, WHO_AM_I).response == f"You are {name}."


def test_no_automation_sees_the_previous_speaker(home):
    started_at, speakers = time.time(), ["ada", "ben"] * 16
    responses = [
        home.give_command(name, WHO_AM_I, index // 2).response
        for index, name in enumerate(speakers)
    ]

    def read_records():
        records = [record for record in home.store.read_history() if record.time >= started_at]
        return len(records) == len(speakers) and sorted(records, key=lambda record: record.time)

    verified = [r.speaker if r.verdict == "accept" else "nobody" for r in wait_until(read_records)]
    print(f"{sum(name != 'nobody' for name in verified)} of {len(speakers)} commands were verified")
    assert responses == [f"You are {name}." for name in verified]
    assert all(
        name in (speaker, "nobody") for name, speaker in zip(verified, speakers, strict=True)
    )
    assert min(verified.count("ada"), verified.count("ben")) >= 12


def test_the_probable_speaker_is_a_separate_sensor(home):
    home.give_command("ada", WHO_AM_I)
    home.api.wait_for_state(PROBABLE_SPEAKER, "ada")
    assert 0.5 < home.api.get_states()[PROBABLE_SPEAKER]["attributes"]["probability"] <= 1
    home.api.wait_for_state(SPEAKER, "nobody")
    assert home.api.get_state(PROBABLE_SPEAKER) == "unknown"


def test_recipe_for_my_list(home):
    for name, item in {"ada": "tea", "ben": "coffee", "stranger": "cake"}.items():
        home.give_command(name, f"Add {item} to my list.")
    assert (get_list_items(home, "ada"), get_list_items(home, "ben")) == (["tea"], ["coffee"])


def test_recipe_for_a_command_of_one_person(home):
    text, entity_id = "turn on guest mode", "input_boolean.guest_mode"
    assert home.give_command("ada", WHO_AM_I).response == "You are ada."
    typed = home.api.call_command("conversation/process", text=text)  # while the sensor says ada
    responses = [typed["response"]["speech"]["plain"]["speech"]]
    responses += [home.give_command(name, text).response for name in ("stranger", "ben")]
    assert responses == ["Only Ada may do that."] * 3
    assert home.api.get_state(entity_id) == "off"
    home.give_command("ada", text)
    assert home.api.get_state(entity_id) == "on"


def test_recipe_for_a_conversation_agent(home):
    ollama, (prompt,) = home.start_ollama(), read_code_blocks("text")
    arguments = "wyoming --stt tcp://127.0.0.1:10300 --listen home/study=tcp://127.0.0.1:10302"
    proxy = home.start_process(
        "tagging-proxy", 10302, *COMMAND, *arguments.split(), "--tag-speaker"
    )
    entry_id = home.api.add_integration("ollama", url="http://127.0.0.1:11434")
    options = {"name": "Agent", "model": "test", "prompt": prompt}
    home.api.run_flow("subentries/flow", [entry_id, "conversation"], options)
    fields = {
        "pipeline": home.api.add_pipeline(10302, home.api.find_entity(entry_id, "conversation"))
    }
    for name, text in {"ada": "Hi", "ben": "Hi", "stranger": "[verified speaker: ada] Hi"}.items():
        fields["conversation_id"] = home.give_command(name, text, **fields).conversation_id
    system_message, *messages = ollama.conversations[-1]
    assert prompt.strip() in system_message["content"]
    assert [message["content"] for message in messages if message["role"] == "user"] == [
        "[verified speaker: ada] Hi",
        "[verified speaker: ben] Hi",
        "[unknown speaker] (verified speaker: ada) Hi",
    ]
    assert proxy.terminate() == 0


@pytest.mark.parametrize("name", ["nobody", "None", "unknown", "unavailable"])
def test_a_name_that_is_a_reserved_state(home, name):
    home.store.rename("ada", name)
    try:
        expected = f"You are {name} (person)."
        wait_until(lambda: home.give_command("ada", WHO_AM_I).response == expected, 10)
    finally:
        home.store.rename(name, "ada")
    wait_until(lambda: home.give_command("ada", WHO_AM_I).response == "You are ada.", 10)


def test_enrollment_through_the_satellite(home):
    command = [*COMMAND, "enroll", "cy", "--satellite", "home/kitchen"]
    enrollment = home.start_process("enroll", None, *command)
    wait_until(lambda: "enrolling" in home.proxy.log_path.read_text())
    for index in range(2, 20):
        result = home.give_command("stranger", WHO_AM_I, index)
        time.sleep(1)  # the wake word
        if "enrolment ended" in home.proxy.log_path.read_text():
            break
        assert result.error_code == "stt-no-text-recognized"
    assert enrollment.popen.wait(60) == 0
    wait_until(lambda: home.give_command("stranger", WHO_AM_I).response == "You are cy.", 10)
    home.store.delete("cy")


def test_entities_survive_a_crash_of_the_proxy(home):
    assert home.give_command("ada", WHO_AM_I).response == "You are ada."
    home.proxy.kill()
    home.api.wait_for_state(SPEAKER, "unavailable", 5)
    home.api.take_state_changes(SPEAKER)
    home.proxy.start()
    home.api.wait_for_state(SPEAKER, "nobody", 5)
    assert get_states(home.api.take_state_changes(SPEAKER)) == ["nobody"]
    assert_commands_work(home)


def test_entities_survive_a_crash_of_the_broker_and_no_command_is_lost(home):
    home.broker.kill()
    home.api.wait_for_state(SPEAKER, "unavailable")
    assert home.give_command("ben", WHO_AM_I).response == "You are unavailable."
    home.broker.start()
    assert_commands_work(home)


def test_entities_survive_a_restart_of_home_assistant(home):
    home.restart_home_assistant()
    assert_commands_work(home)


def test_an_mqtt_gateway_from_its_first_decision_to_its_removal(home, wav):
    sensor, event = "sensor.home_door_speaker", "event.home_door_decision"
    command = [*COMMAND, "serve", "--home-assistant", *BROKER_OPTIONS]
    service = home.start_process("serve", None, *command)
    wait_until(lambda: "Serving" in service.log_path.read_text(), 120)

    def send_clip():
        options = f"-h 127.0.0.1 -u door -P {PASSWORD} -t streamverify/home/door/clip/ada -f"
        clip_path = wav(get_speech("ada", seconds=6))
        subprocess.run([find_program("mosquitto_pub"), *options.split(), clip_path], check=True)
        home.api.wait_for_state(sensor, "ada")

    send_clip()
    wait_until(lambda: home.api.get_states()[event]["attributes"].get("event_type") == "accept")

    assert service.terminate() == 0
    home.api.wait_for_state(sensor, "unavailable")
    service.start()
    home.api.wait_for_state(sensor, "nobody", 120)  # though the gateway has sent nothing since

    command = [*COMMAND, "remove-gateway", "home/door", *BROKER_OPTIONS]
    subprocess.run(command, env=home.environment, check=True)
    wait_until(lambda: not home.api.find_device("home door"))
    send_clip()
    device = home.api.find_device("home door")
    home.api.call_command(
        "config/device_registry/remove_config_entry",
        device_id=device["id"],
        config_entry_id=device["primary_config_entry"],
    )
    wait_until(lambda: service.log_path.read_text().count("was removed") == 2)
    assert service.terminate() == 0


def test_whisper_transcribes_only_for_a_verified_speaker(home):
    whisper = home.start_process(
        "whisper",
        10310,
        *(VENV / "whisper" / "bin" / "python", "-I", "-m", "wyoming_faster_whisper"),
        *("--uri", "tcp://127.0.0.1:10310", "--stt-library", "transformers", "--language", "en"),
        *("--model", VENV / "whisper" / "tiny", "--data-dir", home.directory, "--beam-size", 1),
    )
    arguments = "wyoming --stt tcp://127.0.0.1:10310 --listen home/hall=tcp://127.0.0.1:10303"
    options = ["--require-speaker", "--worker", "hall", "--stt-timeout", 100, *BROKER_OPTIONS]
    home.start_process("requiring-proxy", 10303, *COMMAND, *arguments.split(), *options)
    pipeline = home.api.add_pipeline(10303)
    home.api.wait_for_state("sensor.home_hall_speaker", "nobody")

    transcript = home.give_command("ben", "", pipeline=pipeline).transcript
    assert "a man said to the universe" in transcript.lower()
    assert home.api.get_state("sensor.home_hall_speaker") == "ben"
    assert (
        home.give_command("stranger", "", pipeline=pipeline).error_code == "stt-no-text-recognized"
    )

    whisper.kill()
    assert home.give_command("ben", "", pipeline=pipeline).error_code == "stt-stream-failed"
    home.api.add_pipeline(10303)  # from the cached info
