"""Reading kdebug files, and writing them with --kdebug."""
import json
import os
import random
import struct
import subprocess

import pytest

from builder import kdebug
from builder.kdebug import IN_KERNEL, VALID, WIDE, Event, sample, stack
from command import ROOT, TIMEOUT, TRACEDEC, losses, run
from scenarios import busy

KERNEL = VALID | WIDE | IN_KERNEL
TOP = 0xfffffff007000000


def output(data, *arguments):
    result = subprocess.run([TRACEDEC, "-i", "-", *map(str, arguments)], input=data,
                            capture_output=True, timeout=TIMEOUT)
    assert result.returncode in (0, 1), result.stderr
    return result.stdout


def stacks(data, *arguments):
    return list(map(json.loads, output(data, "--stacks", "--json", *arguments).splitlines()))


def totals(data):
    return json.loads(output(data, "--summary", "--json"))


def numbers(found, part="user"):
    return [[int(word, 16) for word in each[part]] for each in found]


def same_again(data):
    """The stacks of a file, which writing and reading must not change."""
    found = stacks(data)
    assert stacks(output(data, "--kdebug")) == found
    return found


def parse(data):
    """A 64-bit version 2 file's thread map, events, and user stacks as (time, tid, cpu, words)."""
    magic, count, frequency = struct.unpack_from("<II16xQ", data)
    assert magic == 0x55aa0200
    end = 0x120 + 32 * count
    threads = {tid: (pid, name.split(b"\0")[0].decode())
               for tid, pid, name in struct.iter_unpack("<Qi20s", data[0x120:end])}
    events = list(struct.iter_unpack("<6Q2I8x", data[end + -end % 4096:]))
    began, latest, found = {}, {}, []
    for ticks, *args, tid, code, cpu in events:
        if code == 0x25000001:
            began[cpu] = ticks * 10 ** 9 // frequency
        elif code == 0x25020018:
            latest[cpu] = []
            found.append((began[cpu], tid, cpu, latest[cpu], args[1]))
        elif code == 0x25020010:
            latest[cpu] += args
    return threads, events, sorted((*each[:3], each[3][:each[4]]) for each in found)


@pytest.fixture
def phone(corpus):
    return (corpus / "stacks/kdebug/ios.kdebug").read_bytes()


def test_a_phones_file_gives_its_known_stacks(phone):
    threads, events, expected = parse(phone)
    found = stacks(phone)
    hints = [int(each["user_part"]["hint"], 16) for each in found]
    assert [(each["time"], each["tid"], each["cpu"], frames + [hint])
            for each, frames, hint in zip(found, numbers(found), hints)] == expected
    assert (len(events), len(found), sum(len(each[3]) for each in expected)) == (15552, 214, 3391)
    assert sum(hint >> 39 != 0 for hint in hints) == 23
    mapped = [each for each in found if each["tid"] in threads and each["pid"]]
    assert mapped and all((each["pid"], each["comm"]) == threads[each["tid"]] for each in mapped)
    summary = totals(phone)
    assert (summary["samples"], summary["inputs"][0]["events"]) == (214, 15552)
    listed = map(json.loads, output(phone, "--packets", "--json").splitlines())
    assert [int(each["debugid"], 16) for each in listed] == [event[6] for event in events]


def test_a_phones_file_is_the_same_when_written_again(phone):
    assert len(same_again(phone)) == 214
    assert parse(output(phone, "--kdebug"))[2] == parse(phone)[2]


@pytest.mark.parametrize("threads", [1, 140])  # so many 32-bit entries end a page earlier
@pytest.mark.parametrize("bits", [32, 64])
@pytest.mark.parametrize("version", [1, 2, 3])
def test_each_version_and_word_size(version, bits, threads):
    data = kdebug.file(busy(bits), [(0, 0, b"")] * (threads - 1) + [(7, 70, b"app")], version, bits)
    found = same_again(data)
    assert [(each["comm"], each["pid"], each["tid"], each["cpu"]) for each in found] == \
        [("app", 70, 7, 0), ("child", 80, 8, 1)]
    assert [each["time"] for each in found] == ([24, 48] if version == 1 else [1000, 2000])
    assert numbers(found) == [[16, 32, 48, 64, 80], [0x100, 0x200]]
    assert numbers(found, "kernel") == [[0x80001000, 0x80002000], []]
    assert found[0]["user_part"]["is_64_bit"] == (bits == 64)
    assert losses(totals(data)) == {}


def test_a_deferred_user_stack_joins_each_sample_that_waits_for_it():
    data = kdebug.file(
        sample(stack([TOP + 4, 0], KERNEL), defers=True, ticks=24) +
        sample(stack([TOP + 8, 0], KERNEL), defers=True, ticks=48, cpu=1) +
        sample(stack([TOP + 12, 0], KERNEL), defers=True, ticks=72, thread=8) +
        sample(stack([TOP + 16, 0], KERNEL), defers=True, ticks=96, thread=9) +
        sample(stack([16, 32, 0]), ticks=120, cpu=2) + sample(stack([48, 0]), ticks=144),
        [(7, 70, b"app"), (8, 70, b"app"), (9, 1, b"kernel_task")])
    found = same_again(data)
    assert [(each["time"], each["pid"]) for each in found] == \
        [(1000, 70), (2000, 70), (3000, 70), (4000, 0), (6000, 70)]
    assert numbers(found, "kernel") == [[TOP + 4], [TOP + 8], [TOP + 12], [TOP + 16], []]
    assert numbers(found) == [[16, 32], [16, 32], [], [], [48]]
    assert [each["truncated"] for each in found] == [False, False, True, False, False]
    [loss] = totals(data)["losses"]
    assert "deferred user stack did not come: 1 time" in loss["message"]


def test_thread_info_after_the_stack_says_who_was_sampled():
    [found] = same_again(kdebug.file(
        sample(stack([16, 0]), [Event(kdebug.THREAD_INFO, (70, 99))], thread=5)))
    assert (found["comm"], found["pid"], found["tid"]) == ("app", 70, 99)


def test_an_exec_renames_a_process_from_then_on():
    long = b"a name that the map cannot hold!"
    found = same_again(kdebug.file(
        sample(stack([16, 0])) + [Event(kdebug.EXEC, (70,)), kdebug.name(kdebug.EXEC_NAME, long)] +
        sample(stack([16, 0]))))
    assert [each["comm"] for each in found] == ["app", long.decode()]


def test_wide_thread_ids_stay_apart():
    ids = [7, 1 << 32 | 7, 2 << 32 | 7, 2 ** 31 - 1, 1 << 32 | 7]
    found = same_again(kdebug.file(sum((sample(stack([16, 0]), thread=id) for id in ids), [])))
    assert [each["tid"] for each in found] == [7, *(2 ** 31 - n for n in (1, 2, 3, 1))]


def test_async_frames_continuations_and_flags():
    [found] = same_again(kdebug.file(sample(
        stack([TOP], KERNEL | kdebug.CONTINUATION),
        stack([16, 32, 99], VALID | WIDE | kdebug.TRUNCATED, awaiting=[48, 64]))))
    assert (numbers([found], "kernel"), numbers([found])) == ([[TOP]], [[16, 32, 48, 64]])
    assert found["kernel_part"]["continuation"] and "hint" not in found["kernel_part"]
    assert found["user_part"]["truncated"] and found["user_part"]["hint"] == hex(99)
    assert ["async" in frame for frame in found["callchain"]] == [False] * 3 + [True] * 2


@pytest.mark.parametrize("frequency, address", [(24_000_000, 0x1000), (10 ** 9, 0x1001)])
def test_bit_0_says_thumb_only_on_arm(frequency, address):
    [found] = same_again(kdebug.file(sample(stack([0x1001, 0], VALID)), bits=32,
                                     frequency=frequency))
    assert numbers([found]) == [[address]]
    assert ("thumb" in found["callchain"][0]) == (address == 0x1000)


@pytest.mark.parametrize("code, signature, mask", [
    (0x1_8000_1000, 0x2d5a_a580 << 32, 0xff7f_ff80 << 32),
    (0x7000_8000_1000, 0x2d5a_8000 << 32, 0xff7f_8000 << 32)])
def test_signed_frames_are_stripped(code, signature, mask):
    [found] = stacks(kdebug.file(sample(stack([TOP, TOP + 4 ^ signature, 0], KERNEL),
                                        stack([code, code + 4 | signature, code | signature]))))
    assert (numbers([found], "kernel"), numbers([found])) == ([[TOP, TOP + 4]], [[code, code + 4]])
    assert (found["pac_mask"], found["pac_mask_from"]) == (hex(mask), "inferred")


def test_a_given_mask_outranks_the_inferred_one():
    [found] = stacks(kdebug.file(sample(stack([16, 0x2d5a_0100_0000_0020, 0]))),
                     "--pac-mask", "0xff7f800000000000")
    assert (numbers([found]), found["pac_mask_from"]) == ([[16, 0x100_0000_0020]], "option")


def test_many_samples_come_in_order_of_time_and_survive_the_temporary_file():
    ticks = random.Random(1).sample(range(3, 30000, 3), 2000)
    found = same_again(kdebug.file(
        [event for tick in ticks for event in sample(stack([tick, 0]), ticks=tick)]))
    assert numbers(found) == [[tick] for tick in sorted(ticks)]


def test_losses_are_reported_and_no_frames_are_joined_across_them():
    whole = sample(stack(list(range(16, 176, 16))))
    for events, frames, words in [
        (whole[:3] + [Event(kdebug.LOST)] + whole[4:], [[16, 32, 48, 64]], "kernel lost events"),
        (whole[:3] + whole[4:], [[]], "lacks some of its events"),
        (whole[:3], [[16, 32, 48, 64]], "stop inside a sample"),
        (whole[2:], [], "no stack's header"),
        (sample([Event(kdebug.USER_HEADER, (VALID, 1 << 40))]), [], "impossible"),
    ]:
        data = kdebug.file(events + (sample([]) if not frames else []))
        assert words in " ".join(loss["message"] for loss in totals(data)["losses"])
        if frames:
            found = stacks(data)
            assert numbers(found) == frames and found[0]["truncated"]


def survives(path, data):
    path.write_bytes(data)
    result = run("-i", path, "--stacks", "--json")
    assert result.returncode in (0, 1, 2) and (result.stdout or result.stderr), result.stderr
    assert "Sanitizer" not in result.stderr and "runtime error" not in result.stderr
    return result


@pytest.mark.parametrize("version, bits", [(1, 32), (2, 64), (3, 64)])
@pytest.mark.slow
def test_a_cut_or_damaged_file_gives_no_false_frame_and_no_crash(tmp_path, version, bits):
    data = kdebug.file(busy(bits), version=version, bits=bits)
    truth = {each["tid"]: each["user"] for each in stacks(data)}
    edges = {1: (24, 52, 4096), 2: (288, 320, 4096), 3: (16, 56, 80, 120, 168)}[version]
    sizes = {edge + step for edge in (8, *edges, len(data) - bits) for step in range(-4, 5)}
    for size in sorted(sizes | set(range(len(data) - 12 * bits, len(data), 47))):
        for each in map(json.loads, survives(tmp_path / "cut", data[:size]).stdout.splitlines()):
            assert each["user"] == truth[each["tid"]][:len(each["user"])]
    chance = random.Random(version)
    places = [at for at in range(4, len(data)) if any(data[at - 4:at + 4])]
    for _ in range(40):
        damaged = bytearray(data)
        for at in chance.sample(places, 6):
            damaged[at] = chance.choice([0, 255, chance.randrange(256)])
        survives(tmp_path / "damaged", damaged)


def check_round_trip(data, *arguments):
    def essence(found):
        return [[each.get(key) for key in ("comm", "pid", "tid", "cpu", "kernel", "user")] +
                [each.get("time", 0)] for each in found]
    found = stacks(data, *arguments)
    written = output(data, "--kdebug", *arguments)
    assert found and essence(stacks(written)) == essence(found)
    assert sorted(words[:-1] for *_, words in parse(written)[2] if words) == \
        sorted(filter(None, numbers(found)))


def test_perfs_samples_survive_the_round_trip(corpus):
    paths = sorted(corpus.glob("stacks/arm[36][24]/*.data"))
    assert len(paths) == 7
    for path in paths:
        check_round_trip(path.read_bytes())


@pytest.mark.parametrize("name", ["pt-checksum", "branch-fault"])
def test_stacks_from_trace_survive_the_round_trip(name):
    folder = ROOT / "testdata" / name
    check_round_trip((folder / "perf.data").read_bytes(), "--symfs", folder / "symfs",
                     "--stack-period", 3)


def test_a_deep_stack_is_written_whole_with_a_warning(tmp_path):
    frames = list(range(4, 4004, 4))
    (tmp_path / "in").write_bytes(kdebug.file(sample(stack(frames + [0]))))
    assert "--max-stack" in run("-i", tmp_path / "in", "--kdebug", "-o", tmp_path / "out").stderr
    assert parse((tmp_path / "out").read_bytes())[2][0][3] == frames + [0]


def test_other_outputs_point_to_stacks(tmp_path):
    (tmp_path / "in").write_bytes(kdebug.file(busy(64)))
    assert "--stacks" in run("-i", tmp_path / "in", "--branches").stderr


def test_kdebug_does_not_go_to_a_terminal():
    master, terminal = os.openpty()
    with open(master), open(terminal) as screen:
        result = subprocess.run([TRACEDEC, "--kdebug"], stdout=screen, stderr=subprocess.PIPE)
    assert result.returncode == 2 and b"terminal" in result.stderr


def test_xnus_own_magic_for_version_3():
    data = kdebug.file(busy(64), version=3)
    assert stacks(struct.pack("<I", 0x1000) + data[4:]) == stacks(data) != []
