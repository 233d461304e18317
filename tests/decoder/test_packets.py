"""--packets against the builder's bytes, trc_pkt_lister and perf script -D."""
import json
import os
import re
import shutil
import struct
import subprocess
from collections import defaultdict

import pytest

from builder.simple import ALL, LOOP, PACKETS, begin, laps
from command import run, summary, tracedec

PROTOCOLS = ALL + ["etm3", "ptm"]


def parsed(result):
    assert result.returncode == 0, result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]


def packets(capture, *arguments):
    return parsed(run("-i", capture.perf_data, "--packets", "--json", *arguments))


def looping(record, protocol, count=300, **settings):
    scenario, thread = begin(protocol, LOOP, kernel=False)
    laps(thread, count)
    return record(scenario, protocol, sync_period=128, **settings)


def replace(capture, old, new):
    data = capture.perf_data.read_bytes()
    assert data.count(old) == 1 and len(old) == len(new)
    capture.perf_data.write_bytes(data.replace(old, new))


def check_offsets(listed):
    ends = {}
    for packet in listed:
        key = packet["buffer"], packet.get("trace_id")
        assert packet["offset"] == ends.get(key, packet["offset"])
        ends[key] = packet["offset"] + len(packet["bytes"].split())


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_every_byte_is_listed_once_without_any_image(record, protocol):
    capture = looping(record, protocol, 1500)  # BTS then takes several pieces
    listed = packets(capture, "--strict")
    (stream,) = capture.streams.values()
    assert bytes.fromhex("".join(p["bytes"] for p in listed)).rstrip(b"\0") == \
        bytes(stream).rstrip(b"\0")
    check_offsets(listed)


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_text_says_what_json_says(record, protocol):
    capture = looping(record, protocol, 20)
    lines = tracedec(capture, "--packets").stdout.splitlines()
    listed = packets(capture)
    assert len(lines) == len(listed) > 5
    for line, packet in zip(lines, listed):
        assert re.search(f" {packet['offset']:08x}:  {packet['bytes']} +{packet['packet']}", line)
        for key in list(packet)[list(packet).index("packet") + 1:]:
            assert re.search(f" {key}" if packet[key] is True else f' {key}="?{packet[key]}', line)


def test_bts_records_are_the_true_branches(record):
    capture = looping(record, "bts")
    assert [(int(p["from"], 16), int(p["to"], 16)) for p in packets(capture) if "from" in p] == \
        [branch[2:] for branch in capture.branches]


@pytest.mark.parametrize("protocol, bad", [("pt", b"\x05"), ("etm4", b"\x08"), ("ete", b"\x08"),
                                           ("etm3", b"\x7a"), ("ptm", b"\x7a")])
def test_a_bad_packet_is_one_gap_up_to_the_next_sync_point(record, protocol, bad):
    capture = looping(record, protocol, 1000, formatted=False)
    stream = bytes(*capture.streams.values())
    at = next(p["offset"] for p in packets(capture) if p["offset"] > 60)
    replace(capture, stream, stream[:at] + bad + stream[at + 1:])
    result = run("-i", capture.perf_data, "--packets", "--json")
    listed = parsed(result)
    check_offsets(listed)
    lost = [index for index, packet in enumerate(listed) if "gap" in packet]
    assert [listed[index]["packet"] for index in lost] == ["BAD"] + ["UNSYNCED"] * (len(lost) - 1)
    assert listed[lost[0]]["offset"] == at
    assert listed[lost[-1] + 1]["packet"] in ("ASYNC", "PSB")
    assert re.fullmatch(f".*bad packet: 1 gap, .* at offset {at:#x} of buffer 0.*\n", result.stderr)
    tracedec(capture, "--packets", "--strict", status=3)
    if protocol in PACKETS:
        assert f"offset {at:#x} of" in summary(capture)["losses"][0]["message"]


@pytest.mark.parametrize("protocol", PROTOCOLS)
def test_trace_that_is_all_noise_still_has_a_result(record, protocol):
    capture = looping(record, protocol, formatted=False)
    stream = bytes(*capture.streams.values())
    replace(capture, stream, b"\xaa" * len(stream))
    listed = [packet for packet in packets(capture) if packet["packet"] != "PAD"]
    assert listed and all("gap" in packet for packet in listed)


def test_mtb_records_show_their_two_marks(tmp_path):
    (tmp_path / "mtb.bin").write_bytes(struct.pack("<7I", 0x100, 0x201, 0x205, 0x80, 0, 0, 0x84))
    listed = parsed(run("-i", tmp_path / "mtb.bin", "--protocol", "mtb", "--packets", "--json"))
    assert [list(packet.items())[list(packet).index("packet"):] for packet in listed] == [
        [("packet", "BRANCH"), ("from", "0x100"), ("to", "0x200"), ("start", True)],
        [("packet", "BRANCH"), ("from", "0x204"), ("to", "0x80"), ("exception", True)],
        [("packet", "PAD")], [("packet", "CUT"), ("gap", "lost data")]]


def test_m_profile_exceptions_have_their_own_names(tmp_path):
    trace = bytes(11) + b"\x80\x01\x00"
    for kind in (3, 14, 21):
        trace += bytes([6, kind << 1 | 1, 0x9b]) + struct.pack("<I", 0x100)
    (tmp_path / "trace.bin").write_bytes(trace)
    listed = parsed(run("-i", tmp_path / "trace.bin", "--protocol", "etmv4", "--framing", "none",
                        "--cpu-model", "cortex-m7", "--packets", "--json"))
    assert [p["cause"] for p in listed if "cause" in p] == ["HardFault", "PendSV", "IRQ 5"]


def test_cpu_and_trace_id_narrow_it_and_other_filters_are_refused(corpus):
    arguments = ["-i", corpus / "snapshots/TC2", "--packets", "--json"]
    wanted = [packet for packet in parsed(run(*arguments)) if packet["cpu"] == 2]
    assert wanted == parsed(run(*arguments, "-C", 2)) == \
        parsed(run(*arguments, "--trace-id", "0x12")) != []
    refused = run(*arguments, "--tid", 1)
    assert refused.returncode == 2 and "-C or --trace-id" in refused.stderr


# trc_pkt_lister's names, and ours. The first that matches counts.
LISTER_NAMES = {
    "I_ASYNC|A_?SYNC": "ASYNC", "I_?SYNC": "ISYNC", "I_ATOM|ATOM|P_HDR": "ATOMS",
    "BRANCH": "BRANCH", "I_ADDR": "ADDRESS", "I_S(RC|CR)": "SOURCE_ADDRESS", "I_CTXT": "CONTEXT",
    "I_CCNT": "CYCLES", "I_CANCEL": "CANCEL", "I_EXCEPT_RTN|ERET|EXCEPTION_EXIT":
    "EXCEPTION_RETURN", "I_EXCEPT": "EXCEPTION", "I_TS_MARKER": "TIMESTAMP_MARKER",
    "I_TRANS_ST": "TRANSACTION_START", "I_TRANS_COMMIT": "TRANSACTION_COMMIT",
    "I_TRANS_FAIL": "TRANSACTION_FAIL", "I_INCOMPLETE": "CUT", "WP_UPDATE": "WAYPOINT",
}
LISTER_FIELDS = {
    "address": r"Addr=(0x\w+)", "timestamp": r"(?:TS=|Updated val = )(0x\w+)",
    "cycles": r"(?:Cycles=|Count=|CC=)(\w+)", "commit": r"Commit\((\d+)",
    "cancel": r"Cancel\((\d+)", "instructions": r"Count\((\d+)", "level": r",EL(\d)",
    "context_id": r"(?:CID|CtxtID)=(0x\w+)", "vmid": r"VMID=(0x\w+)",
}


def lister_packets(snapshot, directory):
    """For each trace ID in the first buffer: the (name, fields) of its packets."""
    text = subprocess.run(["trc_pkt_lister", "-ss_dir", snapshot, "-logstdout"], cwd=directory,
                          capture_output=True, text=True, check=True).stdout
    found = defaultdict(list)
    for source, name, rest in re.findall(r"^Idx:\d+; ID:(\w+);\t(\w+) : (.*)", text, re.M):
        if re.search("NOT_?SYNC", name):
            continue
        name = next((ours for theirs, ours in LISTER_NAMES.items() if re.match(theirs, name)),
                    name.removeprefix("I_"))
        fields = {key: int(match[1], 0) for key, pattern in LISTER_FIELDS.items()
                  if (match := re.search(pattern, rest))}
        if name == "ATOMS":
            fields["atoms"] = re.search(r"; ([ENW]*)", rest)[1].replace("W", "")
        found[int(source, 16)].append((name, fields))
    return found


def fields_like(packet, fields):
    return packet["packet"], {key: packet.get(key, "") if key == "atoms"
                              else int(str(packet.get(key, 0)), 0) for key in fields}


@pytest.mark.parametrize("name", [
    "TC2", "tc2-ptm-rstk-t32", "trace_cov_a15", "juno_r1_1", "juno-ret-stck", "a57_single_step",
    "init-short-addr", "ete-spec_1", "ete-spec_2", "ete-q_elem", "ete-src_addr", "ete-ts_marker",
    "ete-tme_simple", "ete-tme_tcancel", "ete-trace_file_cid_vmid", "ete-maxspec78_commopt0",
    "ete-maxspec0_commopt1"])
def test_packets_equal_trc_pkt_listers(corpus, tmp_path, name):
    if not shutil.which("trc_pkt_lister"):
        pytest.skip("trc_pkt_lister is not installed")
    snapshot = corpus / "snapshots" / name
    ours = defaultdict(list)
    for packet in parsed(run("-i", snapshot, "--packets", "--json")):
        if packet["buffer"] == 0 and packet["packet"] not in ("PAD", "UNSYNCED", "LOST"):
            ours[packet.get("trace_id", 0)].append(packet)
    theirs = lister_packets(snapshot, tmp_path)
    assert len(ours) == len(theirs) > 0
    for mine, other in zip(sorted(ours), sorted(theirs)):
        for packet, expected in zip(ours[mine], theirs[other]):
            assert fields_like(packet, expected[1]) == expected, packet
        assert len(ours[mine]) == len(theirs[other])


def as_perf_prints(packet):
    """A pattern. perf shows only the low bits of an address that the packet has."""
    name = packet["packet"]
    if "address" in packet:
        bits = 8 * (len(packet["bytes"].split()) - 1)
        return f"{name} {int(packet['address'], 16) & (1 << bits) - 1:#x}$"
    return name + defaultdict(str, {
        "TNT": " {branches} ", "TSC": " {tsc}$", "MTC": " {ctc}$", "CBR": " {ratio:#x}$",
        "TMA": " CTC {ctc} FC {fast_counter}$", "MODE.Exec": ".* {bits}$", "CYC": " {cycles:#x}$",
    })[name].format(**packet)


@pytest.mark.parametrize("name", ["pt-loopy", "pt-control-flow", "pt-libxml2", "pt-echo-no-image"])
def test_packets_equal_perfs_dump(corpus, needs_perf, tmp_path, name):
    data = corpus / "captures" / name / "perf.data"
    dump = subprocess.run(["perf", "script", "-f", "-D", "-i", data],
                          capture_output=True, text=True, errors="replace",
                          env=os.environ | {"HOME": str(tmp_path)}).stdout
    theirs = [line for line in re.findall(r"^\.  (\w{8}):  (.{47}) (.*)", dump, re.M)
              if line[2] != "PAD"]
    ours = [p for p in parsed(run("-i", data, "--packets", "--json")) if p["packet"] != "PAD"]
    assert len(ours) == len(theirs) > 0
    # perf has the buffers in the file's order, not in that of their writing.
    ours.sort(key=lambda packet: (packet["offset"], packet["bytes"].rstrip("0 ")))
    theirs.sort(key=lambda line: (line[0], line[1].rstrip("0 ")))
    for packet, (offset, code, text) in zip(ours, theirs):
        assert packet["offset"] == int(offset, 16)
        assert re.fullmatch(packet["bytes"] + "( 00)* *", code)  # perf joins short padding on
        assert re.match(as_perf_prints(packet), text)
