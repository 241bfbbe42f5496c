"""A gateway from paho-mqtt and the documented bytes alone.

python demos/paho_gateway.py HOST PORT NAME mono-16-bit.wav
"""

import json
import queue
import random
import struct
import sys
import time
import wave
from urllib.parse import quote

import paho.mqtt.client as mqtt

host, port, name, path = sys.argv[1:]
prefix = "streamverify/home/door"
decisions = queue.SimpleQueue()

client = mqtt.Client(mqtt.CallbackAPIVersion.VERSION2)
client.on_message = lambda client, userdata, message: decisions.put(json.loads(message.payload))
client.connect(host, int(port))
client.subscribe(f"{prefix}/decision", qos=1)
client.loop_start()

with wave.open(path) as audio:
    stream_id, rate = random.getrandbits(32), audio.getframerate()
    sequence, is_last = 0, False
    while decisions.empty() and not is_last:
        pcm = audio.readframes(rate * 64 // 1000)
        is_last = audio.tell() == audio.getnframes()
        # version, header length, encoding (0: PCM16), flags (2: last), id, sequence, rate
        header = struct.pack("<BBBBIII", 1, 16, 0, 2 * is_last, stream_id, sequence, rate)
        client.publish(f"{prefix}/audio/{quote(name, safe='')}", header + pcm)
        sequence += 1
        time.sleep(0.064)

decision = decisions.get(timeout=10)
print(decision["verdict"], decision["speaker"])
client.disconnect()
