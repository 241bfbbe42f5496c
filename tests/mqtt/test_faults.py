"""Outages, duplicate workers and bursts: `serve` against Mosquitto."""

import json
import sqlite3
import time
from contextlib import closing
from pathlib import Path

import numpy as np

from tests.mqtt.messages import create_stream
from tests.mqtt.mosquitto import Mosquitto
from tests.service.harness import ACCEPT, encode_wav, summarize_events
from tests.support import create_silence, get_voice, run_cli, wait_until


def test_a_broker_restart_in_mid_stream_and_the_will(
    broker, client, start_worker, start_command, wav
):
    worker = start_worker()
    path = wav(get_voice("ada", 40))
    gateway = start_command("publish", path, "--continuous", expected="accept ada")
    broker.kill()
    wait_until(lambda: "retrying" in worker.read_log())
    client.messages.clear()
    broker.start()
    wait_until(lambda: ACCEPT in summarize_events(client.get_events("home/desk")))
    assert gateway.poll() is None
    worker.kill()
    wait_until(lambda: client.get_status() == "offline")


def test_a_second_worker_with_the_same_name_stands_by_and_takes_over(client, start_worker):
    first, second = start_worker(), start_worker(expected=" on mqtt")
    for worker in (first, second):
        assert "also named main" in worker.read_log()
    client.publish("streamverify/home/door/clip/ada/1", encode_wav(get_voice("ada")))
    client.wait_for_decisions("home/door")
    client.messages.clear()
    client.publish("streamverify/status/main", "offline", retain=True)  # as a late will does
    wait_until(lambda: client.get_payloads("streamverify/status/main") == ["offline", "online"], 10)
    first.kill()
    wait_until(lambda: "Serving on" in second.read_log() and client.get_status() == "online")
    client.publish("streamverify/home/door/clip/ada/2", encode_wav(get_voice("ada")))
    assert [event["request"] for event in client.wait_for_decisions("home/door")] == ["2"]


def test_two_workers_divide_sites_and_share_clips(client, start_worker):
    workers = [start_worker("--site", site, "--share", "all") for site in ("home", "office")]
    for site in ("home", "office"):
        client.publish_all(create_stream(get_voice("ada"), f"{site}/door/audio/ada"))
    for index in range(4):
        client.publish(f"streamverify/home/hall/clip/ada/{index}", encode_wav(get_voice("ada", 4)))
    clips = client.wait_for_decisions("home/hall", 4)
    assert sorted(clip["request"] for clip in clips) == list("0123")
    assert {clip["worker"] for clip in clips} == {"home", "office"}
    streams = client.wait_for_decisions("+/door", 2)
    assert sorted((e["site"], e["worker"]) for e in streams) == [("home",) * 2, ("office",) * 2]
    assert not any("warning" in worker.read_log() for worker in workers)


def test_a_refused_subscription_is_an_error(tmp_path):
    access = {"publishClientSend": True, "publishClientReceive": True, "subscribe": False}
    (tmp_path / "security.json").write_text(json.dumps({"defaultACLAccess": access}))
    plugin = next(Path("/usr/lib").glob("*/mosquitto_dynamic_security.so"))
    settings = [f"plugin {plugin}", f"plugin_opt_config_file {tmp_path}/security.json"]
    with Mosquitto(tmp_path, "allow_anonymous true", *settings) as broker:
        error = run_cli("serve", "--broker", broker.url, code=2, timeout=60).stderr
    assert "refused the subscription to streamverify/+/+/audio/#" in error


def test_a_reused_stream_id_is_answered(client, start_worker):
    start_worker()
    for count in (1, 2):
        client.publish_all(create_stream(get_voice("ada", 4)))
        assert summarize_events(client.wait_for_decisions("home/door", count)) == [ACCEPT] * count


def test_a_locked_store_delays_neither_decisions_nor_sigterm(client, start_worker, store):
    worker = start_worker("--adapt", "home/door")
    with closing(sqlite3.connect(store.path)) as connection:
        connection.execute("BEGIN EXCLUSIVE")
        client.publish("streamverify/home/door/clip/ada", encode_wav(get_voice("ada", 15)))
        assert summarize_events(client.wait_for_decisions("home/door")) == [ACCEPT]
        started_at = time.monotonic()
        worker.terminate()
        assert worker.wait(40) == 0
        assert time.monotonic() - started_at < 10


def test_other_gateways_do_not_queue_behind_a_burst(client, start_worker):
    start_worker()
    clip = encode_wav(get_voice("ben", 3))
    for index in range(40):
        client.publish(f"streamverify/home/clips/clip/ben/{index}", clip, qos=0)
    client.publish("streamverify/home/door/clip/ada", encode_wav(get_voice("ada", 3)), qos=0)
    gateways = [event["gateway"] for event in client.wait_for_decisions("home/+", 41)]
    assert gateways.index("door") < 20
    client.messages.clear()
    speech = np.tile(get_voice("ben", 23), 10)
    client.publish_all(create_stream(speech, "home/burst/audio", is_continuous=True, size=32_000))
    client.publish_all(create_stream(create_silence(1)))
    wait_until(lambda: "lapse:end_of_stream" in summarize_events(client.get_events("home/burst")))
    gateways = [event["gateway"] for event in client.get_events("home/+", "decision")]
    assert "door" in gateways[:-5]
    assert not client.get_events("home/+", "error")
