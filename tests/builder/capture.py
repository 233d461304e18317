"""Writes a scenario into a directory: perf.data, symfs/ and, if it has a kernel, vmlinux."""
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Optional

from .elf import elf_file
from .etm3 import is_chained
from .events import within_filter, without_unproven
from .options import Options
from .recorder import ENCODERS, Recorder
from .truth import bts_truth, coresight_truth, pt_truth

_TRUTHS = {"pt": pt_truth, "bts": bts_truth,
           "etm3": partial(coresight_truth, is_chained=is_chained)}


@dataclass
class Capture:
    directory: Path
    options: Options
    records: list  # of truth.Record, in the order in which they happened
    instructions: int
    streams: dict  # the unformatted trace of each CPU, or of each thread
    vmlinux: Optional[Path]
    cycles: int = 0  # the sum of the cycle counts, without those in Arm's timestamps

    @property
    def perf_data(self):
        return self.directory / "perf.data"

    @property
    def symfs(self):
        return self.directory / "symfs"

    @property
    def branches(self):
        """The (tid, kind, from, to) of each record."""
        return [record.branch for record in self.records]

    def image(self, program):
        """Where the program's file is."""
        return self.symfs / program.path.lstrip("/")

    def install(self, program):
        """Writes the program's file, in place of any other with its path."""
        self.image(program).parent.mkdir(parents=True, exist_ok=True)
        self.image(program).write_bytes(elf_file(program))

    def truth_text(self):
        lines = [f"{tid} {kind} {source:x} {target:x}"
                 for tid, kind, source, target in self.branches]
        lines += [f"# branches {len(self.records)}", f"# instructions {self.instructions}"]
        return "\n".join(lines) + "\n"


def record(scenario, protocol, directory, **settings):
    """Records the scenario as it stands. `settings` are the fields of options.Options.

    With `repeat`, the capture's records and instructions are those of one repetition. With a ring
    that wraps, they include what was overwritten.
    """
    directory = Path(directory)
    options = Options(protocol, scenario.kernel is not None, **settings)
    events = scenario.finished_events()
    if options.address_filter:
        events = within_filter(events, *options.address_filter)
    events = without_unproven(events, ENCODERS[protocol].proves)
    truth = _TRUTHS.get(protocol, coresight_truth)(events)
    recorder = Recorder(events, scenario, options)
    capture = Capture(directory, options, truth.records, truth.instructions, recorder.streams,
                      directory / "vmlinux" if scenario.kernel else None, recorder.cycles)
    capture.symfs.mkdir(parents=True, exist_ok=True)
    capture.perf_data.write_bytes(recorder.file.as_pipe() if options.pipe
                                  else recorder.file.as_file())
    for program in dict.fromkeys(scenario.programs):
        capture.install(program)
    if scenario.kernel:
        capture.vmlinux.write_bytes(elf_file(scenario.kernel))
    return capture
