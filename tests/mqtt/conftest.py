import itertools

import pytest

from tests.mqtt.mosquitto import Mosquitto, RecordingClient
from tests.support import COMMAND, wait_until

REPLY_FILTERS = [
    *(f"streamverify/+/+/{kind}" for kind in ("decision", "score", "turn", "error", "adapted")),
    "streamverify/status/+",
]


@pytest.fixture
def broker(tmp_path, monkeypatch):
    with Mosquitto(tmp_path, "allow_anonymous true", "max_queued_messages 100000") as broker:
        monkeypatch.setenv("STREAMVERIFY_BROKER", broker.url)
        yield broker


@pytest.fixture
def connect_client():
    clients = []

    def connect(broker, filters=REPLY_FILTERS, **credentials):
        clients.append(RecordingClient(broker, filters, **credentials))
        return clients[-1]

    yield connect
    for client in clients:
        client.close()


@pytest.fixture
def client(broker, connect_client):
    return connect_client(broker)


@pytest.fixture
def start_command(spawn, tmp_path):
    """Start a subcommand and wait for `expected` in its output, which `read_log()` returns."""
    indices = itertools.count()

    def start(*arguments, expected=""):
        path = tmp_path / f"{next(indices)}.log"
        with path.open("w") as file:
            process = spawn(*COMMAND, *arguments, stdout=file, stderr=file)
        process.read_log = path.read_text
        wait_until(lambda: expected in process.read_log() or process.poll() is not None, 90)
        assert expected in process.read_log()
        return process

    return start


@pytest.fixture
def start_worker(start_command, store):
    def start(*options, expected="Serving on"):
        return start_command("serve", *options, expected=expected)

    return start
