"""Safe defaults and stale accepts: `serve` against Mosquitto."""

import shutil
import signal
import subprocess
import time

import numpy as np
import pytest

import streamverify as sv
from tests.mqtt.messages import create_stream
from tests.mqtt.mosquitto import Mosquitto
from tests.service.harness import ACCEPT, REJECT, encode_wav, summarize_events
from tests.support import ROOT, create_silence, find_program, get_voice, run_cli, wait_until


def send_clip(client, topic, audio):
    """Return the decision for one clip. `topic` is the part after `streamverify/`."""
    gateway = topic.partition("/clip")[0]
    count = len(client.get_events(gateway, "decision")) + 1
    client.publish(
        f"streamverify/{topic}", audio if isinstance(audio, bytes) else encode_wav(audio)
    )
    return client.wait_for_decisions(gateway, count)[-1]


def test_a_stranger_learns_no_name_or_score_and_runs_out_of_attempts(client, start_worker):
    start_worker("--max-tries", 1)
    reasons = [
        send_clip(client, "home/door/clip", get_voice("stranger", 2))["reason"] for _ in range(13)
    ]
    assert reasons.index("refused") == 12
    assert send_clip(client, "home/hall/clip/ada", get_voice("ben"))["log_bf"] == 0
    assert send_clip(client, "home/hall/clip", get_voice("ada"))["reason"] == "refused"
    for event in client.get_events("home/door"):
        assert not (event["speaker"] or event.get("candidates") or event.get("log_bf"))


def test_each_gateway_has_its_own_policy(client, start_worker, store):
    start_worker("--policy", ROOT / "deploy" / "policy.toml")
    assert send_clip(client, "home/door/clip", get_voice("ada"))["reason"] == "refused"
    for topic in ("home/door/clip/ada", "home/hall/clip", "home/kitchen/clip"):
        assert send_clip(client, topic, get_voice("ada"))["verdict"] == "accept"
    (turn,) = wait_until(lambda: client.get_events("home/+", "turn"))
    assert (turn["gateway"], turn["speaker"]) == ("kitchen", "ada")
    wait_until(lambda: len(list(store.read_history())) == 4)
    rates = {record.gateway: record.false_accept for record in store.read_history()}
    assert rates == {"home/door": 0.002, "home/hall": 0.01, "home/kitchen": 0.1}


def test_silence_junk_and_remarks_do_not_lock_the_owner_out(client, start_worker):
    start_worker()
    for audio in [create_silence(1), b"not audio"] * 5:
        send_clip(client, "home/door/clip/ada", audio)
    assert send_clip(client, "home/door/clip/ada", get_voice("ada"))["verdict"] == "accept"
    remarks = [np.concatenate([get_voice("ben", 2, 2 * i), create_silence(2)]) for i in range(8)]
    speech = np.concatenate([*remarks, get_voice("ada")])
    client.publish_all(create_stream(speech, "home/hall/audio/ada", is_continuous=True))
    wait_until(lambda: ACCEPT in summarize_events(client.get_events("home/hall")), 15)


def test_the_backoff_outlasts_a_restart(client, start_worker):
    worker = start_worker("--max-tries", 1)
    assert summarize_events([send_clip(client, "home/door/clip/ada", get_voice("ben"))]) == [REJECT]
    worker.kill()
    start_worker("--max-tries", 1)
    assert send_clip(client, "home/door/clip/ada", get_voice("ada"))["reason"] == "refused"


def test_plaintext_needs_a_flag_and_the_store_is_made_private(broker, start_worker, store, ada_wav):
    # This address reaches the test's own broker on Linux, but is not a loopback address.
    url = f"mqtt://0.0.0.0:{broker.port}"
    store.path.chmod(0o644)
    worker = start_worker("--broker", url, "--allow-plaintext")
    assert store.path.stat().st_mode & 0o777 == 0o600
    assert "forge an accept" in worker.read_log()
    for command in (["publish", ada_wav], ["serve"], ["enroll", "cy", "--gateway", "home/door"]):
        assert "--allow-plaintext" in run_cli(*command, "--broker", url, code=2, timeout=30).stderr


def test_a_clip_retained_behind_a_bridge_is_never_accepted(
    broker, client, start_worker, connect_client, tmp_path
):
    start_worker()
    observer = connect_client(broker, ["streamverify/home/door/clip/#"])
    settings = [
        "allow_anonymous true",
        "persistence true",
        f"persistence_location {tmp_path}/",
        "connection uplink",
        f"address 127.0.0.1:{broker.port}",
        "topic streamverify/+/+/clip/# out 1",
    ]
    with Mosquitto(tmp_path, *settings) as edge:
        clip = encode_wav(get_voice("ada"))
        connect_client(edge).publish("streamverify/home/door/clip/ada", clip, retain=True)
        wait_until(lambda: observer.messages)
        edge.process.terminate()
        edge.process.wait()
        observer.messages.clear()
        edge.start()
        wait_until(lambda: observer.messages)
    assert send_clip(client, "home/door/clip/ben", get_voice("ben"))["speaker"] == "ben"
    assert len(client.get_events("home/door", "decision")) == 1


def test_a_frozen_worker_does_not_accept_old_audio(client, start_worker):
    worker = start_worker()
    worker.send_signal(signal.SIGSTOP)
    client.publish("streamverify/home/clip/clip/ada", encode_wav(get_voice("ada")))
    client.publish_all(create_stream(get_voice("ada"), "home/stream/audio/ada"))
    client.publish_all(create_stream(get_voice("ada"), "home/room/audio", is_continuous=True))
    time.sleep(6)
    worker.send_signal(signal.SIGCONT)
    client.wait_for_decisions("home/+", 2)
    assert send_clip(client, "home/fresh/clip/ada", get_voice("ada"))["lag_s"] < 5
    results = {
        e["gateway"]: summarize_events([e])[0] for e in client.get_events("home/+", "decision")
    }
    assert results == {"clip": "undecided:expired", "stream": "undecided:expired", "fresh": ACCEPT}


def test_shutdown_cuts_streams_short(client, start_worker):
    worker = start_worker()
    client.publish_all(create_stream(get_voice("ada", 0.5), is_ended=False))
    room = create_stream(get_voice("ada", 4), "home/room/audio", is_continuous=True, is_ended=False)
    client.publish_all(room)
    client.wait_for_decisions("home/room")
    worker.terminate()
    assert worker.wait(20) == 0
    wait_until(lambda: client.get_status() == "offline")
    assert summarize_events(client.get_events("home/door")) == ["undecided:shutdown"]
    # Audio that was still in transit gets an error after the lapse.
    room_events = [
        e for e in summarize_events(client.get_events("home/room")) if e != "error:unavailable"
    ]
    assert room_events[-1] == "lapse:shutdown"


def test_a_replaced_store_takes_effect(client, start_worker, store, tmp_path):
    shutil.copy(store.path, backup_path := tmp_path / "backup.db")
    with sv.Store(backup_path) as backup:
        backup.delete("ada")
    start_worker()
    assert send_clip(client, "home/door/clip/ada", get_voice("ada"))["verdict"] == "accept"
    backup_path.replace(store.path)
    assert send_clip(client, "home/door/clip/ada", get_voice("ada"))["verdict"] != "accept"
    assert send_clip(client, "home/door/clip/ben", get_voice("ben"))["verdict"] == "accept"


def test_tls_with_an_authority_made_as_in_mosquittos_manual(start_worker, tmp_path, ada_wav):
    def run_openssl(arguments):
        command = [find_program("openssl"), *arguments.split()]
        subprocess.run(command, cwd=tmp_path, check=True, capture_output=True)

    key = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes"
    run_openssl(f"req -new -x509 {key} -extensions v3_ca -subj /CN=ca -keyout ca.key -out ca.crt")
    for name, subject in [("server", "localhost"), ("client", "client")]:
        run_openssl(f"req -new {key} -subj /CN={subject} -keyout {name}.key -out {name}.csr")
        run_openssl(f"x509 -req -in {name}.csr -CA ca.crt -CAkey ca.key -out {name}.crt")
    settings = [
        f"cafile {tmp_path}/ca.crt",
        f"certfile {tmp_path}/server.crt",
        f"keyfile {tmp_path}/server.key",
        "require_certificate true",
        "use_identity_as_username true",
    ]
    with Mosquitto(tmp_path, *settings) as broker:
        identity = ["--cert-file", tmp_path / "client.crt", "--key-file", tmp_path / "client.key"]
        untrusted = ["--broker", f"mqtts://localhost:{broker.port}", *identity]
        trusted = [*untrusted, "--ca-file", tmp_path / "ca.crt"]
        start_worker(*trusted)
        run_cli("publish", ada_wav, "--no-realtime", *trusted)
        assert "CERTIFICATE_VERIFY_FAILED" in run_cli("publish", ada_wav, *untrusted, code=2).stderr
        wrong_host = [*trusted, "--broker", f"mqtts://127.0.0.1:{broker.port}"]
        assert "mismatch" in run_cli("publish", ada_wav, *wrong_host, code=2).stderr


@pytest.fixture
def start_acl_broker(tmp_path, monkeypatch):
    """Start a broker on the shipped ACL, without the lines that contain `removed_text`."""
    passwords, acl_path, brokers = tmp_path / "passwords", tmp_path / "acl", []
    users = ("streamverify", "viewer", "door", "hall")
    passwords.write_text("".join(f"{user}:hunter2\n" for user in users))
    subprocess.run([find_program("mosquitto_passwd"), "-U", passwords], check=True)
    monkeypatch.setenv("STREAMVERIFY_MQTT_USERNAME", "streamverify")
    monkeypatch.setenv("STREAMVERIFY_MQTT_PASSWORD", "hunter2")

    def start(removed_text="\0"):
        lines = (ROOT / "deploy" / "mosquitto.acl").read_text().splitlines(keepends=True)
        acl_path.write_text("".join(line for line in lines if removed_text not in line))
        brokers.append(Mosquitto(tmp_path, f"password_file {passwords}", f"acl_file {acl_path}"))
        monkeypatch.setenv("STREAMVERIFY_BROKER", brokers[-1].url)
        return brokers[-1].start()

    yield start
    for broker in brokers:
        broker.kill()


def test_the_shipped_acl(start_acl_broker, start_worker, connect_client, tmp_path, ada_wav):
    broker = start_acl_broker()
    (tmp_path / "password").write_text("hunter2\r\n")
    worker = start_worker("--password-file", tmp_path / "password")
    viewer, door, hall = (
        connect_client(broker, ["#"], username=user, password="hunter2")
        for user in ("viewer", "door", "hall")
    )
    for client in (viewer, door, hall):
        client.publish("streamverify/home/door/decision", "forged").wait_for_publish()
    hall.publish("streamverify/home/door/clip", ada_wav.read_bytes()).wait_for_publish()
    assert send_clip(door, "home/door/clip", get_voice("ben"))["speaker"] == "ben"
    wait_until(
        lambda: '"candidates": [{' in "".join(viewer.get_payloads("streamverify-operator/+"))
    )
    status, decision = "streamverify/status/main", "streamverify/home/door/decision"
    assert [message.topic for message in hall.messages] == [status]
    assert [message.topic for message in door.messages] == [status, decision]
    assert {message.topic for message in viewer.messages} == {
        status,
        decision,
        "streamverify-operator/home",
    }
    assert "warning" not in worker.read_log()
    (tmp_path / "password").write_text("hunter3")
    error = run_cli("publish", ada_wav, "--password-file", tmp_path / "password", code=2).stderr
    assert "hunter" not in error + worker.read_log()


@pytest.mark.parametrize(
    ("removed_text", "expected"),
    [
        ("topic read streamverify/+/+/clip", "denies reading streamverify/_probe/_probe/clip"),
        ("topic write streamverify/status", "denies writing to streamverify/status/main"),
    ],
)
def test_an_acl_that_denies_the_worker_stops_it(start_acl_broker, removed_text, expected):
    start_acl_broker(removed_text)
    assert expected in run_cli("serve", code=2, timeout=60).stderr


def test_an_acl_that_denies_decisions_marks_the_worker_offline(
    start_acl_broker, start_worker, connect_client
):
    broker = start_acl_broker("topic write streamverify/+/+/decision")
    worker, door = start_worker(), connect_client(broker, username="door", password="hunter2")
    door.publish("streamverify/home/door/clip", encode_wav(get_voice("ada")))
    wait_until(lambda: door.get_status() == "offline", 15)
    assert "denies writing to streamverify/home/door/decision" in worker.read_log()


def test_an_acl_without_the_probe_still_serves(start_acl_broker, start_worker, connect_client):
    broker = start_acl_broker("_probe")
    worker, door = start_worker(), connect_client(broker, username="door", password="hunter2")
    assert "cannot check that it may read audio" in worker.read_log()
    assert send_clip(door, "home/door/clip", get_voice("ada"))["verdict"] == "accept"
