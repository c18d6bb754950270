"""Reads a folder of TensorBoard's events, as lists of [step, value] by name."""

import json
import os
import struct
import subprocess
import sys
from pathlib import Path

from google.protobuf.empty_pb2 import Empty
from google.protobuf.unknown_fields import UnknownFieldSet

from harness import TIMEOUT_SECONDS, crc32c

READER = """
import json, sys
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

events = EventAccumulator(sys.argv[1]).Reload()
names = events.Tags()["scalars"]
print(json.dumps({name: [[e.step, e.value] for e in events.Scalars(name)] for name in names}))
"""


def read_with_tensorboard(folder):
    packages = Path(sys.prefix) / "apart" / "tensorboard"
    assert packages.exists(), "TensorBoard is not installed; run `tools/dev test --full`"
    printed = subprocess.check_output(
        [sys.executable, "-c", READER, folder],
        env={**os.environ, "PYTHONPATH": str(packages)},
        timeout=TIMEOUT_SECONDS,
    )
    return json.loads(printed)


def _checked(file, count):
    data = file.read(count)
    crc = crc32c(data)
    assert file.read(4) == struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32)
    return data


def _fields(message):
    return [(each.field_number, each.data) for each in UnknownFieldSet(Empty.FromString(message))]


def _events(path):
    with path.open("rb") as file:
        while file.peek(1):
            (length,) = struct.unpack("<Q", _checked(file, 8))
            yield dict(_fields(_checked(file, length)))


def read_events(folder):
    """Needs no TensorBoard. Like it, this drops the steps that a later file takes again."""
    step, version, summary, session = 2, 3, 5, 7
    scalars = {}
    for path in sorted(folder.glob("*tfevents*")):
        first, *events = _events(path)
        assert first[version] == b"brain.Event:2"
        for event in events:
            for points in scalars.values() if session in event else ():
                points[:] = [point for point in points if point[0] < event[step]]
            for _, value in _fields(event.get(summary, b"")):
                (_, name), (_, bits) = _fields(value)
                (number,) = struct.unpack("<f", struct.pack("<I", bits))
                scalars.setdefault(name.decode(), []).append([event[step], number])
    return scalars
