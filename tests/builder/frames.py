"""CoreSight's formatter (Arm IHI 0029), which packs several sources into 16-byte frames."""

_PADDING = (0, 0)  # ID 0 carries nothing
_FRAMES_PER_ID = 4  # a repeated ID lets a reader start in the middle of a wrapped buffer


def interleave(streams, rng):
    """Mixes {trace ID: bytes} into (ID, byte) pairs, in bursts of random length."""
    pairs, offsets = [], {trace_id: 0 for trace_id, data in streams.items() if data}
    while offsets:
        trace_id = rng.choice(list(offsets))
        start = offsets[trace_id]
        offsets[trace_id] = end = start + rng.randint(1, 20)
        pairs += [(trace_id, byte) for byte in streams[trace_id][start:end]]
        if end >= len(streams[trace_id]):
            del offsets[trace_id]
    return pairs


def frames_of_one(trace_id, data):
    """Frames for one source. It fills a column of all frames at a time, which is much faster."""
    size = 16 * _FRAMES_PER_ID
    slots = [slot for slot in range(1, size) if slot % 16 != 15]
    groups = len(data) // len(slots)
    whole = groups * len(slots)
    out, flags = bytearray([trace_id << 1 | 1]) * (size * groups), [0] * _FRAMES_PER_ID
    low_bits = int.from_bytes(b"\1" * groups, "little")
    for index, slot in enumerate(slots if groups else ()):
        column = int.from_bytes(data[index:whole:len(slots)], "little")
        if slot % 2 == 0:
            flags[slot // 16] |= (column & low_bits) << slot % 16 // 2
            column &= ~low_bits
        out[slot::size] = column.to_bytes(groups, "little")
    for frame, column in enumerate(flags):
        out[16 * frame + 15::size] = column.to_bytes(groups, "little")
    return bytes(out) + frames([(trace_id, byte) for byte in data[whole:]])


def frames(pairs):
    out, position, current = bytearray(), 0, None
    count, pairs = len(pairs), pairs + [_PADDING] * 16
    while position < count:
        if len(out) % (16 * _FRAMES_PER_ID) == 0:
            current = None
        flags = 0
        for slot in range(8):
            (first_id, first), (second_id, second) = pairs[position:position + 2]
            room = 1 if slot == 7 else 2
            if first_id != current:
                current, written, used = first_id, (first_id << 1 | 1, first), room - 1
            elif second_id != current and room == 2:
                # The flag delays the new ID by one byte.
                current, written, used = second_id, (second_id << 1 | 1, first), 1
                flags |= 1 << slot
            else:
                written, used = (first & 0xfe, second), room
                flags |= (first & 1) << slot
            out += bytes(written[:room])
            position += used
        out.append(flags)
    return bytes(out)
