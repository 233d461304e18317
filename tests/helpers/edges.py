"""The true edges of a path, and those that --coverage=edges prints."""
from collections import Counter

KINDS = ("call", "return", "jcc", "jmp")
KERNEL = 1 << 63


def true_edges(branches):
    return Counter((source, target) for _, kind, source, target in branches if kind in KINDS)


def parse(text):
    lines = [line.split() for line in text.splitlines()]
    edges = {(int(source, 16), int(target, 16)): int(count) for source, target, count in lines}
    assert len(edges) == len(lines) and list(edges) == sorted(edges)
    return edges
