import io
import re

import pytest
from rich.console import Console

import streamverify as sv
from streamverify.dashboard.fleet import FleetDashboard
from streamverify.mqtt.replies import ReceivedReply
from streamverify.service.requests import Address

ACCEPT = sv.Decision(2, "ada", "accept", 5, 2, "match")


class Fleet(FleetDashboard):
    def __init__(self):
        self.now = 0.0
        super().__init__("mqtt://localhost", lambda: self.now)
        self.set_connected(True)
        self.set_worker_status("main", b"online")

    def add_events(self, gateway, *events, claimed_name=None):
        for event in events:
            fields = {"claimed_name": claimed_name, "worker": "main", "lag_s": 0.012}
            self.add_reply(ReceivedReply(Address.parse(gateway), event, {}, **fields))

    def draw(self, width=80, height=24):
        console = Console(file=io.StringIO(), width=width, height=height)
        console.print(self.render(width, height))
        return console.file.getvalue()


@pytest.fixture
def fleet():
    return Fleet()


def test_each_decision_has_its_claimed_name_reason_and_age_at_80_columns(fleet):
    undecided = sv.Decision(1, "margaret", "undecided", 0, 0, "too_little_speech")
    fleet.add_events("home/front-door", undecided, claimed_name="margaret")
    refusal = (
        sv.Error(0, None, "backoff", "wait"),
        sv.Decision(0, None, "undecided", 0, 0, "refused"),
    )
    fleet.add_events("home/shed", *refusal, claimed_name="[red]x")
    fleet.now = 125
    fleet.add_events("home/hall", sv.Score(1, "ada", 4.5, 90, 1), sv.Gap(1, None, 0.5), ACCEPT)
    screen = fleet.draw()
    assert "online: main" in screen
    assert re.search(r"home/front-door +margaret +undecided +too_little_speech +2m", screen)
    assert re.search(r"home/shed +\[red\]x +error +backoff +2m", screen)
    assert re.search(r"home/hall +- +accept ada +match +0s +\+4\.5 +0\.5s +12ms", screen)
    assert "+4.5 ▇" in fleet.draw(width=120)


def test_long_names_wrap_and_many_gateways_fit_the_screen(fleet):
    name = "Q" * 64
    error = sv.Error(0, None, "identification_off", "")
    for index in range(30):
        fleet.add_events(f"headquarters/conference-room-{index:02}", error, claimed_name=name)
    screen = fleet.draw()
    shown_count = screen.count("identification_off")
    assert f"30 gateways, the {shown_count} latest shown" in screen
    assert screen.count("Q") == 64 * shown_count > 0
    assert "…" not in screen
    assert len(screen.splitlines()) <= 24


def test_an_accept_ends_with_its_validity_its_worker_or_the_connection(fleet):
    fleet.add_events("home/door", ACCEPT)
    fleet.now = 11
    assert "expired ada" in fleet.draw()
    fleet.add_events("home/door", ACCEPT)
    fleet.set_worker_status("main", b"offline")
    assert "no worker is online · offline: main" in fleet.draw()
    assert "accept" not in fleet.draw()
    fleet.set_worker_status("main", b"online")
    fleet.add_events("home/door", ACCEPT)
    fleet.set_connected(False)
    assert "the broker is unreachable" in fleet.draw()
    assert "accept" not in fleet.draw()
