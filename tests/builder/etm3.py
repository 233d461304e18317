"""ETMv3 (Arm IHI 0014) and PTM (Arm IHI 0035) trace of A32 and T32, with context IDs.

The branch packet of an exception always holds the vector, so scenarios need a kernel.
"""
from .encoder import Encoder
from .events import Kind
from .isa import BRANCHES, INDIRECT, Op

_EXCEPTION_NUMBERS = {"call": 10, "fault": 11, "interrupt": 14}
_PERIODIC, _TRACE_ON, _OVERFLOW = range(3)
_NON_SECURE = 0x08


class _Encoder(Encoder):
    """The packets that both protocols have."""

    def __init__(self, options, rng):
        super().__init__(options, rng)
        self.atoms, self.last, self.tid = "", None, None
        self.owed = None  # the branch whose target is not written yet
        self.reason = _TRACE_ON

    def _address_bytes(self, place, exception=None):
        thumb = place.isa == "t32"
        units = place.address >> (1 if thumb else 2)
        near = self.last.isa == place.isa and \
            (self.last.address ^ place.address) >> (7 if thumb else 8) == 0
        self.last = place
        if near and exception is None:
            return [units << 1 & 0x7e | 1]
        packet = [0x81 | units << 1 & 0x7e] + [0x80 | units >> bit & 0x7f for bit in (6, 13, 20)]
        packet.append((0x10 if thumb else 0x08) | units >> 27)
        if exception is not None:
            packet[-1] |= 0x40
            packet.append(_EXCEPTION_NUMBERS[exception] << 1 | 1)
        return packet

    def _branch(self, place, exception=None):
        self.drain()
        self.put(*self._address_bytes(place, exception))

    def _sync(self, event, reason):
        self.drain()
        if not self.synced or reason == _PERIODIC:
            self.put(0, 0, 0, 0, 0, 0x80)
            self.mark_sync()
        address = (event.place.address | (event.place.isa == "t32")).to_bytes(4, "little")
        info = bytes([reason << 5 | _NON_SECURE | 1])
        self.out += b"\x08" + self._sync_payload(address, info,
                                                 event.task.tid.to_bytes(4, "little"))
        self.last, self.tid = event.place, event.task.tid

    def _arrive(self, event, may_sync):
        if self.owed:
            self._settle(self.owed)
            self.owed = None
        if event.task.tid != self.tid:
            self.drain()
            self.tid = event.task.tid
            self.put(0x6e)
            self.put_number(self.tid, 4)
        if may_sync and self.sync_due():
            self._sync(event, _PERIODIC)

    def on_on(self, event):
        self._sync(event, self.reason)
        self.reason = _TRACE_ON

    def on_off(self, event):
        self.owed = None

    def on_overflow(self, event):
        self.on_off(event)
        self.reason = _OVERFLOW

    def on_lost(self, event):
        self.on_off(event)


class Etm3Encoder(_Encoder):
    """Every instruction has an atom."""

    @staticmethod
    def proves(event):
        return event.kind is not Kind.SYNC

    @staticmethod
    def _sync_payload(address, info, context):
        return context + info + address

    def drain(self):
        while self.atoms:
            if self.atoms[:2] in ("NE", "NN"):
                count = 2
                self.put(0x8a | (self.atoms[1] == "N") << 2)
            else:
                executed = min(15, len(self.atoms) - len(self.atoms.lstrip("E")))
                failed = self.atoms[executed:executed + 1] == "N"
                count = executed + failed
                self.put(0x80 | failed << 6 | executed << 2)
            self.atoms = self.atoms[count:]

    def _settle(self, branch):
        self._branch(branch.target)

    def on_step(self, event):
        self._arrive(event, may_sync=True)
        op = event.instruction.op
        self.atoms += "N" if op is Op.JCC and not event.taken else "E"
        if op is Op.IRET:
            self.drain()
            self.put(0x76)
        if op is Op.SYSCALL:
            self._branch(event.target, "call")
        elif op in INDIRECT or event.taken and event.target.isa != event.place.isa:
            self.owed = event

    def on_exception(self, event):
        self._arrive(event, may_sync=True)
        self._branch(event.target, event.detail)


class PtmEncoder(_Encoder):
    """Only waypoints have atoms, and a branch address stands for its own."""

    def __init__(self, options, rng):
        super().__init__(options, rng)
        self.unreported = None  # the last instruction, unless it was a waypoint

    @staticmethod
    def proves(event):
        return event.kind is Kind.EXCEPTION or \
            event.kind is Kind.STEP and event.instruction.op in BRANCHES | {Op.BARRIER}

    @staticmethod
    def _sync_payload(address, info, context):
        return address + info + context

    def drain(self):
        while self.atoms:
            bits = "1" + self.atoms[:5].replace("E", "0").replace("N", "1")
            self.put(0x80 | int(bits, 2) << 1)
            self.atoms = self.atoms[5:]

    def _settle(self, branch):
        self._branch(branch.target)
        if branch.instruction.op is Op.IRET:
            self.put(0x76)

    def _exception(self, event, cause):
        if self.unreported:
            self.drain()
            self.put(0x72, *self._waypoint_bytes(self.unreported))
        self.unreported = None
        self._branch(event.target, cause)

    def _waypoint_bytes(self, place):
        self.last = place._replace(isa=None)  # forces the full form
        return self._address_bytes(place)

    def on_step(self, event):
        self._arrive(event, may_sync=not self.unreported)
        op = event.instruction.op
        self.unreported = event.place if op in (Op.PLAIN, Op.SYSCALL) else None
        if op is Op.SYSCALL:
            self._exception(event, "call")
        elif op in INDIRECT:
            self.owed = event
        elif not self.unreported:
            self.atoms += "E" if event.taken or op is Op.BARRIER else "N"

    def on_exception(self, event):
        self._arrive(event, may_sync=not self.unreported)
        self._exception(event, event.detail)

    def on_off(self, event):
        if self.owed:
            self.atoms += "E"
        self.owed = None
