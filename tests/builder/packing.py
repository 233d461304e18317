"""Takes a perf.data apart into records, and compresses them as `perf record -z` does."""
import struct

from .perfdata import _record

FINISHED_ROUND, AUXTRACE, COMPRESSED = 68, 71, 81
_BLOCK = 1 << 17


def _data(whole):
    """Where the records lie."""
    if whole[8] == 16:
        return 16, len(whole)
    start, size = struct.unpack_from("<QQ", whole, 40)
    return start, start + size


def record_ends(whole):
    """The type of each record, and the offset after it and its trace."""
    at, end = _data(whole)
    while at < end:
        kind, size = struct.unpack_from("<I2xH", whole, at)
        at += size + (struct.unpack_from("<Q", whole, at + 8)[0] if kind == AUXTRACE else 0)
        yield kind, at


def zstd_start(window_bits=17):
    """The header of a frame that never ends, as perf's does not (RFC 8878, 3.1.1)."""
    return struct.pack("<IBB", 0xfd2fb528, 0, window_bits - 10 << 3)


def zstd_raw(data):
    return (len(data) << 3).to_bytes(3, "little") + data


def zstd_run(byte, count=_BLOCK):
    return (count << 3 | 2).to_bytes(3, "little") + bytes([byte])


def packed(stream, size=60000):
    """COMPRESSED records for a part of a zstd stream."""
    return b"".join(_record(COMPRESSED, stream[at:at + size])
                    for at in range(0, len(stream), size))


def compressed(whole):
    """The same capture, with the kernel's records in COMPRESSED ones, which some of them span."""
    start, end = _data(whole)
    data, waiting, header, at = b"", b"", zstd_start(), start
    for kind, after in [*record_ends(whole), (FINISHED_ROUND, end)]:
        if kind < 64:
            waiting += whole[at:after]
        else:
            for first in range(0, len(waiting), 100):
                data += packed(header + zstd_raw(waiting[first:first + 100]))
                header = b""
            data, waiting = data + whole[at:after], b""
        at = after
    out = bytearray(whole[:start] + data + whole[end:])
    if start > 16:
        struct.pack_into("<Q", out, 48, len(data))
        for index in range(bin(int.from_bytes(whole[72:104], "little")).count("1")):
            entry = start + len(data) + 16 * index
            struct.pack_into("<Q", out, entry,
                             struct.unpack_from("<Q", out, entry)[0] + len(out) - len(whole))
    return bytes(out)
