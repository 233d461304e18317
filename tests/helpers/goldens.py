"""Reads what tracedec says of golden traces."""
import json
import struct
import zlib

from command import run, tracedec


def compare(capture, path, *arguments, status):
    verdict = json.loads(
        tracedec(capture, "--compare", path, "--json", *arguments, status=status).stdout)
    assert verdict["result"] == {0: "same", 1: "different", 3: "open"}[status]
    return verdict


def listed(path):
    result = run("-i", path, "--json")
    assert result.returncode == 0, result.stderr
    head, *steps = map(json.loads, result.stdout.splitlines())
    return head, steps


def brief(steps):
    return [" ".join([step["kind"]] + [(step[end] or {}).get("sym") or "-"
                                       for end in ("from", "to") if end in step])
            for step in steps]


MAGIC = b"\x89TDG\r\n\x1a\n"


def numbers(*values):
    data = bytearray()
    for value in values:
        while value > 127:
            data.append(value & 127 | 128)
            value >>= 7
        data.append(value)
    return bytes(data)


def sealed(data):
    return data + struct.pack("<I", zlib.crc32(data))


def packed(sections, version=1):
    return sealed(MAGIC + struct.pack("<I", version) +
                  b"".join(tag + numbers(len(body)) + body for tag, body in sections))


ONE_STEP = numbers(0, 0, 0, 1, 0, 0, 0, 0, 0, 0)  # no names, places or chains
