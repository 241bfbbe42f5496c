"""Detecting that PulseAudio, or PipeWire in its place, has rerouted this process's recording."""

import logging
import os
import re
import shutil
import subprocess
import threading
from contextlib import suppress

_COMMAND_TIMEOUT_S = 5.0

_log = logging.getLogger(__name__)


class RouteWatcher:
    """Sets `monitor_name` once a recording stream has moved to the monitor of an output.

    The server moves a stream whose microphone is removed to its fallback source, and PortAudio
    reports nothing. A monitor carries whatever the machine plays. Create this once audio flows.
    It does nothing without `pactl`, or for a stream that bypasses the server.
    """

    def __init__(self) -> None:
        self.monitor_name: str | None = None
        self._subscription: subprocess.Popen[bytes] | None = None
        if shutil.which("pactl"):
            self._subscription = _start_pactl("subscribe")
            threading.Thread(target=self._watch, args=[self._subscription], daemon=True).start()

    def close(self) -> None:
        if self._subscription:
            self._subscription.kill()

    def _watch(self, subscription: subprocess.Popen[bytes]) -> None:
        with subscription, suppress(OSError, subprocess.TimeoutExpired):
            initial_sources = _get_recorded_sources()
            if not (initial_sources and subscription.stdout):
                subscription.kill()
                return
            for name in filter(_is_monitor, initial_sources.values()):
                _log.info("Recording from %s, which carries what this machine plays.", name)
            for event in subscription.stdout:
                if b"source" in event:
                    for stream_index, name in _get_recorded_sources().items():
                        if _is_monitor(name) and initial_sources.get(stream_index, name) != name:
                            self.monitor_name = name


def _is_monitor(source_name: str) -> bool:
    return source_name.endswith(".monitor")


def _get_recorded_sources() -> dict[str, str]:
    """Map the index of each of this process's recording streams to its source's name."""
    streams = _query_pactl("list", "source-outputs").split("Source Output #")
    names = dict(re.findall(r"^(\d+)\t(\S+)", _query_pactl("list", "short", "sources"), re.M))
    return {
        stream.partition("\n")[0]: names.get(match[1], "")
        for stream in streams
        if f'application.process.id = "{os.getpid()}"' in stream
        and (match := re.search(r"^\s*Source: (\d+)", stream, re.M))
    }


def _query_pactl(*arguments: str) -> str:
    with _start_pactl(*arguments) as process:
        try:
            return process.communicate(timeout=_COMMAND_TIMEOUT_S)[0].decode(errors="replace")
        finally:
            process.kill()


def _start_pactl(*arguments: str) -> subprocess.Popen[bytes]:
    return subprocess.Popen(
        ["pactl", *arguments],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,
        env=os.environ | {"LC_ALL": "C"},  # its output is translated
    )
