"""Intel's Branch Trace Store: three words for each taken branch. Scenarios need a kernel."""
import struct

from .encoder import Encoder
from .events import Kind


class BtsEncoder(Encoder):
    @staticmethod
    def proves(event):
        return event.taken or event.kind is Kind.EXCEPTION

    def on_step(self, event):
        hidden = {"user": True, "kernel": False}.get(self.options.bts_side)
        if self.proves(event) and event.target.kernel is not hidden:
            predicted = self.rng.getrandbits(1) << 4
            self.out += struct.pack("<3Q", event.place.address, event.target.address, predicted)

    on_exception = on_step
