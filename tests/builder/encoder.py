"""What the encoders of all protocols share."""
from .events import Kind


class Encoder:
    """Turns the events of one trace unit into bytes, through its methods on_<kind>.

    `rng` picks among encodings that mean the same. A sync point is due every `sync_period` bytes.
    """

    def __init__(self, options, rng):
        self.options, self.rng = options, rng
        self.out = bytearray()
        self.synced, self.sync_wanted = False, False
        self._taken, self._last_sync = 0, 0
        self.cycles = 0  # the sum of the cycle counts, without those in Arm's timestamps
        self.boundaries = [0]  # offsets that lie between packets

    @staticmethod
    def proves(event):
        """Whether the event's packets show that execution got that far."""
        raise NotImplementedError

    def feed(self, event):
        handler = getattr(self, "on_" + event.kind.name.lower(), None)
        if event.kind is Kind.SYNC:
            self.sync_wanted = True
        if handler:
            handler(event)
        self.boundaries.append(self._taken + len(self.out))

    def drain(self):
        """Writes out whatever is held back for packing."""

    def take(self):
        self.drain()
        data, self.out = bytes(self.out), bytearray()
        self._taken += len(data)
        return data

    def on_raw(self, event):
        self.drain()
        self.out += event.detail

    def sync_due(self):
        written = self._taken + len(self.out) - self._last_sync
        return self.sync_wanted or written >= self.options.sync_period

    def mark_sync(self):
        self.synced, self.sync_wanted = True, False
        self._last_sync = self._taken + len(self.out)

    def put(self, *values):
        self.out += bytes(values)

    def put_number(self, value, size):
        self.out += (value & ((1 << 8 * size) - 1)).to_bytes(size, "little")
