"""The commands of deploy/compose.yaml and of docs/operations.md, without containers."""

import asyncio
import getpass
import os
import shutil
import subprocess
import sys
from pathlib import Path
from string import Template

import yaml

from tests.store.postgres import PostgresServer
from tests.support import COMMAND, ROOT, find_program, get_enrollment_audio, get_voice, run_cli
from tests.wyoming.peers import (
    TEXT,
    ScriptedRecognizer,
    find_free_ports,
    transcribe_audio,
    wait_for_condition,
)


def replace_all(text, replacements):
    for old, new in replacements.items():
        text = text.replace(old, str(new))
    return text


def load_services(directory, database_url, ports):
    """Return the Compose services, with this machine's paths and loopback addresses."""
    variables = dict(line.split("=", 1) for line in (directory / ".env").read_text().split())
    replacements = {
        "/mosquitto/data": directory,
        "/mosquitto/config": directory,
        "/run/secrets": directory / "secrets",
        "postgresql://streamverify@database:5432/streamverify": database_url,
        "broker:1883": f"127.0.0.1:{ports['plaintext']}",
        "listener 1883": f"user {getpass.getuser()}\nlistener {ports['plaintext']} 127.0.0.1",
        "listener 8883": f"listener {ports['tls']} 127.0.0.1",
        "0.0.0.0:10301": f"127.0.0.1:{ports['wyoming']}",
        ":?run ./create-secrets": "",
    }
    config_path = directory / "mosquitto.conf"
    config_path.write_text(replace_all(config_path.read_text(), replacements))
    text = replace_all((directory / "compose.yaml").read_text(), replacements)
    return yaml.safe_load(Template(text).safe_substitute(variables))["services"], variables


def run_checked(*command, **options):
    return subprocess.run(list(map(str, command)), check=True, capture_output=True, **options)


async def test_the_compose_services_work_together(tmp_path, spawn, wav):
    directory = shutil.copytree(ROOT / "deploy", tmp_path / "deploy")
    names = ("plaintext", "tls", "wyoming", "service", "proxy", "stt")
    ports = dict(zip(names, find_free_ports(len(names)), strict=True))
    run_checked("./create-secrets", "localhost", f"tcp://127.0.0.1:{ports['stt']}", cwd=directory)
    path = f"{os.environ['PATH']}:{Path(find_program('mosquitto')).parent}"

    with PostgresServer() as database:
        services, variables = load_services(directory, database.create_database(), ports)
        environment = os.environ | {"PATH": path} | services["broker"]["environment"]
        spawn(*services["broker"]["command"], env=environment)
        environment = os.environ | services["service"]["environment"]
        for name in ("proxy", "service"):

            def localize_ports(arguments, name=name):
                return [text.replace("9100", str(ports[name])) for text in arguments]

            process = spawn(*COMMAND, *localize_ports(services[name]["command"]), env=environment)
            _, _, *arguments = localize_ports(services[name]["healthcheck"]["test"])
            while spawn(sys.executable, *arguments, stderr=subprocess.DEVNULL).wait():
                assert process.poll() is None
                await asyncio.sleep(1)

        recording = wav(get_enrollment_audio("ada")).read_bytes()
        run_cli("enroll", "ada", "-", input=recording, env=environment)
        run_cli("speakers", "export", tmp_path / "backup.speakers", env=environment)
        run_cli("speakers", "import", "--replace", tmp_path / "backup.speakers", env=environment)

        login = f"-h localhost -p {ports['tls']} --cafile {directory}/secrets/broker.crt -u".split()
        with (states_path := tmp_path / "states").open("w") as states:
            spawn(
                *(find_program("mosquitto_sub"), *login, "homeassistant", "-v"),
                *("-P", variables["HOME_ASSISTANT_MQTT_PASSWORD"], "-t", "streamverify/#"),
                stdout=states,
            )
        await wait_for_condition(lambda: "kitchen/speaker" in states_path.read_text())
        await asyncio.sleep(1)  # the documented delay of a change to the store
        async with ScriptedRecognizer(ports["stt"]):
            assert await transcribe_audio(ports["wyoming"], get_voice("ada", 5)) == TEXT
        await wait_for_condition(lambda: '/speaker {"speaker": "ada"' in states_path.read_text())
        assert "/decision" not in states_path.read_text()  # Home Assistant's ACL
