"""`serve`, `publish`, `dashboard`, `enroll --gateway` and the demos, against Mosquitto."""

import json
import re
import subprocess
import sys
import urllib.error
import urllib.request

import numpy as np
import pytest
import soxr

import streamverify as sv
from tests.mqtt.messages import create_stream, create_utterance
from tests.mqtt.mosquitto import find_free_port
from tests.service.harness import ACCEPT, encode_wav, summarize_events
from tests.support import (
    RATE,
    ROOT,
    convert_to_pcm,
    create_silence,
    get_voice,
    parse_json_lines,
    run_cli,
    verify,
    wait_until,
)


def test_publish_exits_with_the_verdict(broker, start_worker, ada_wav, wav):
    start_worker("--max-tries", 1)
    fast = ["--no-realtime", "--name", "ada"]
    (reply,) = parse_json_lines(run_cli("publish", ada_wav, *fast, "--json").stdout)
    assert reply.items() >= {"verdict": "accept", "valid_for_s": 10, "worker": "main"}.items()
    run_cli("publish", wav(create_silence(1)), *fast, code=3)
    assert (
        "log BF" not in run_cli("publish", wav(get_voice("ben")), *fast, "--mu-law", code=1).stdout
    )
    assert "too many failed attempts" in run_cli("publish", ada_wav, *fast, code=2).stderr
    assert "name" in run_cli("publish", ada_wav, "--gateway", "a/b", "--name", "", code=2).stderr
    run_cli("publish", "--help", ada_wav, code=2)


def test_serve_creates_a_store_and_waits_for_speakers(client, start_command, store_path, model):
    worker = start_command("serve", expected="Serving on")
    with sv.Store(store_path, create=False) as store:
        store.enroll("cy", model, [(get_voice("cy", 15, session=0), RATE)])
    wait_until(lambda: "1 speakers" in worker.read_log())
    client.publish("streamverify/home/door/clip", encode_wav(get_voice("cy")))
    assert client.wait_for_decisions("home/door")[0]["speaker"] == "cy"


def test_the_dashboard_and_the_paho_demo(broker, start_worker, start_command, ada_wav):
    worker = start_worker()
    dashboard = start_command("dashboard", "--json", expected="Watching")
    demo = [sys.executable, ROOT / "demos" / "paho_gateway.py", "127.0.0.1", str(broker.port)]
    assert subprocess.check_output([*demo, "ada", ada_wav], text=True) == "accept ada\n"
    worker.terminate()
    wait_until(lambda: "worker main is offline" in dashboard.read_log())
    replies = [json.loads(line) for line in re.findall(r"^\{.*", dashboard.read_log(), re.M)]
    assert {(reply["event"], reply["claimed_name"]) for reply in replies} == {
        ("score", "ada"),
        ("decision", "ada"),
    }


def test_health_and_metrics_follow_the_broker_and_the_store(broker, client, start_worker, store):
    port = find_free_port()
    start_worker("--metrics-port", port)

    def fetch_page(path):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            response = opener.open(f"http://127.0.0.1:{port}/{path}")
        except urllib.error.HTTPError as error:
            response = error
        with response:
            return f"{response.status} {response.read().decode()}"

    assert fetch_page("health").startswith("200")
    client.publish("streamverify/home/door/clip/ada", encode_wav(get_voice("ada")))
    client.wait_for_decisions("home/door")
    metrics = fetch_page("metrics")
    assert 'streamverify_verdicts_total{verdict="accept"} 1' in metrics
    assert 'streamverify_events_total{event="decision",reason="match"} 1' in metrics
    broker.kill()
    wait_until(lambda: re.match(r'503 .*"store": true, "broker": false', fetch_page("health")))
    assert 'streamverify_up{component="broker"} 0' in fetch_page("metrics")
    broker.start()
    store.path.rename(store.path.with_suffix(".moved"))
    wait_until(lambda: re.match(r'503 .*"store": false, "broker": true', fetch_page("health")))
    assert "streamverify_connections_total 2" in fetch_page("metrics")


@pytest.mark.parametrize("kind", ["stream", "clip", "hermes"])
def test_enrol_through_a_gateway(client, start_command, store_path, model, kind):
    gateway, speech = (
        "hermes/den" if kind == "hermes" else "home/door",
        get_voice("cy", 16, session=0),
    )
    options = ["--gateway", gateway, "--seconds", 10]
    enroll = start_command("enroll", "cy", *options, expected="Waiting for audio")
    if kind == "clip":
        for part in np.array_split(speech, 3):
            client.publish("streamverify/home/door/clip", encode_wav(part))
    elif kind == "hermes":
        client.publish_all(create_utterance(speech))
    else:
        client.publish_all(create_stream(speech, "home/door/audio", is_continuous=True))
    assert enroll.wait(60) == 0, enroll.read_log()
    with sv.Store(store_path) as store:
        assert verify(model, store.profile("cy", model), get_voice("cy")).verdict == "accept"


def test_the_history_names_the_cause_at_each_of_ten_gateways(client, start_worker, store):
    store.set_sites("ben", ["office"])
    worker, ada = start_worker(), get_voice("ada")
    pcm, clipped = convert_to_pcm(ada), 30 * get_voice("cy")
    attempts = {
        "good": (None, "ada", pcm, RATE),
        "impostor": (None, "ada", get_voice("cy"), RATE),
        "site": ("wrong_site", "ben", get_voice("ben"), RATE),
        "typo": ("unknown_name", "adda", pcm, RATE),
        "gain": ("clipping", "ada", clipped, RATE),
        "endian": ("byte_swapped", "ada", pcm.byteswap(), RATE),
        "slow": ("wrong_sample_rate", "ada", pcm, 8_000),
        "fast": ("wrong_sample_rate", "ada", pcm, 48_000),
        "resampled": ("wrong_sample_rate", "ada", soxr.resample(ada, RATE, 8_000), RATE),
        "muted": ("all_zero", "ada", create_silence(2), RATE),
    }
    for gateway, (_, name, samples, rate) in attempts.items():
        client.publish_all(create_stream(samples, f"home/{gateway}/audio/{name}", rate=rate))
    decisions = client.wait_for_decisions("home/+", len(attempts))
    assert summarize_events(decisions).count(ACCEPT) == 1
    assert not any("cause" in event for event in client.get_events("home/+"))
    wait_until(lambda: len(list(store.read_history())) == len(attempts))
    records = parse_json_lines(run_cli("history", "--json").stdout)
    expected = {f"home/{gateway}": cause for gateway, (cause, *_) in attempts.items()}
    assert {record["gateway"]: record["cause"] for record in records} == expected
    for gateway, cause in expected.items():
        assert not cause or re.search(rf"{gateway} .*{cause}", worker.read_log())


def test_the_fleet_demo_on_a_broker_without_mqtt_5():
    log = subprocess.check_output([sys.executable, ROOT / "demos" / "fleet.py", "8"], text=True)
    assert re.search(r"home/kitchen .* accept Ada", log)
    assert re.search(r"home/porch .* (reject|undecided)", log)
    assert not re.search(r"home/porch .* accept", log)
