"""The counters behind timestamps, and perf's conversion of them to nanoseconds."""
from typing import NamedTuple


class Clock(NamedTuple):
    shift: int
    multiplier: int
    zero: int

    def ticks(self, nanoseconds):
        return (nanoseconds - self.zero << self.shift) // self.multiplier


TSC = Clock(31, 1 << 30, 7_000_000)  # 2 GHz
ARM_COUNTER = Clock(21, 40 << 21, 5_000_000)  # 25 MHz
