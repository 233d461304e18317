"""Intel's Branch Trace Store: three words for each taken branch. Scenarios need a kernel."""
import struct

from .encoder import Encoder
from .events import Kind


class BtsEncoder(Encoder):
    @staticmethod
    def proves(event):
        return event.taken or event.kind is Kind.EXCEPTION

    def on_step(self, event):
        if self.proves(event):
            predicted = self.rng.getrandbits(1) << 4
            self.out += struct.pack("<3Q", event.place.address, event.target.address, predicted)

    on_exception = on_step
