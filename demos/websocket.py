"""Verify audio from a WebSocket: python demos/websocket.py ENROLMENT_FILE TEST_FILE

The server takes binary messages of 16 kHz PCM16, split anywhere, and a text message at the end of
the speech. It replies with one decision as JSON. Here a client in the same process sends a file.
"""

import asyncio
import json
import sys
from contextlib import aclosing, suppress

import numpy as np
import soxr
from websockets.asyncio.client import connect
from websockets.asyncio.server import serve
from websockets.exceptions import ConnectionClosed

import streamverify as sv

SAMPLE_RATE, TIMEOUT_S, MESSAGE_BYTES = 16_000, 30, 4_001

model = sv.load_model()
profile = model.enroll(*sv.read_audio(sys.argv[1]))


async def receive_audio(websocket):
    """A dropped connection raises, and so never counts as the end of the speech."""
    while isinstance(message := await asyncio.wait_for(websocket.recv(), TIMEOUT_S), bytes):
        yield message


async def handle_connection(websocket):
    verifier = sv.Verifier(model, profile, sample_rate=SAMPLE_RATE, timeout_s=TIMEOUT_S)
    with suppress(ConnectionClosed):
        async with aclosing(sv.stream(receive_audio(websocket), verifier)) as events:
            async for event in events:
                if isinstance(event, sv.Decision):
                    await websocket.send(json.dumps(event.to_dict()))
                    break
        async for _ in websocket:  # discards audio until the client closes
            pass


async def send_file(url, path):
    samples, sample_rate = sv.read_audio(path)
    samples = soxr.resample(samples, sample_rate, SAMPLE_RATE)
    data = (np.clip(samples, -1, 1) * 32_767).astype("<i2").tobytes()
    async with connect(url, proxy=None) as websocket:
        for start in range(0, len(data), MESSAGE_BYTES):
            await websocket.send(data[start : start + MESSAGE_BYTES])
        await websocket.send("end")
        return json.loads(await websocket.recv())


async def main():
    async with serve(handle_connection, "127.0.0.1", 0) as server:
        port = server.sockets[0].getsockname()[1]
        decision = await send_file(f"ws://127.0.0.1:{port}", sys.argv[2])
    print(f"{decision['verdict']} ({decision['reason']}) after {decision['time_s']:.1f} s")


asyncio.run(main())
