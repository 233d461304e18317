"""Reads what tracedec says of golden traces."""
import json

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
