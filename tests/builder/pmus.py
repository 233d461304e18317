"""What perf.data says about each kind of trace unit: the event's config, and AUXTRACE_INFO."""
from . import pt
from .clocks import TSC
from .perfdata import PMU_TYPE

_PT_CYC, _PT_MTC, _PT_TSC, _PT_NO_RETURN_COMPRESSION = 1 << 1, 1 << 9, 1 << 10, 1 << 11
_PT_BRANCH, _PT_MTC_FREQUENCY_SHIFT, _PT_EVENT_TRACE = 1 << 13 | 1, 14, 1 << 31
_ETM3_MAGIC, _ETM4_MAGIC, _ETE_MAGIC = (int(byte * 8, 16) for byte in ("30", "40", "50"))
_UNUSED_TRACE_ID = 1 << 31


def event_config(options):
    if options.coresight:
        return ({"cid": 1 << 14, "vmid": 1 << 15, None: 0}[options.context]
                | bool(options.cycle_threshold) << 12 | options.timestamps << 28
                | options.return_stack << 29)
    if options.protocol == "bts":
        return 0
    return (_PT_BRANCH | _PT_TSC * options.timestamps | _PT_CYC * options.cyc
            | (_PT_MTC | pt.MTC_FREQUENCY << _PT_MTC_FREQUENCY_SHIFT) * options.mtc
            | _PT_NO_RETURN_COMPRESSION * (not options.return_compression)
            | _PT_EVENT_TRACE * options.event_trace | options.notnt << 55)


def coresight_registers(options, cpu):
    """The magic number of a CPU's trace unit, and its registers in perf's order."""
    trace_id = 0x10 + 2 * cpu | _UNUSED_TRACE_ID * (options.metadata_version == 2)
    etmcr = (0xc000 | options.data_trace * 0xc | options.branch_broadcast << 8
             | options.cycle_accurate << 12 | options.return_stack << 29)
    if options.protocol == "etm3":  # ETMCR, ETMTRACEIDR, ETMCCER, ETMIDR
        return _ETM3_MAGIC, [etmcr, trace_id, 0x344008f2,
                             0x410cf250 | options.compact_branches << 20]
    if options.protocol == "ptm":
        return _ETM3_MAGIC, [etmcr, trace_id, 0x34c01ac2, 0x411cf312]
    config = ({"cid": 1 << 6, "vmid": 1 << 7 | 1 << 15, None: 0}[options.context]
              | options.timestamps << 11 | options.return_stack << 12
              | options.q_elements * 3 << 13 | bool(options.cycle_threshold) << 4)
    ete = options.protocol == "ete"
    # TRCIDR0 has TRCCCI and COMMOPT: the unit can count cycles, and its counts commit nothing.
    # TRCCONFIGR, TRCTRACEIDR, TRCIDR0, 1, 2 and 8, TRCAUTHSTATUS, TRCDEVARCH, TS_SOURCE
    registers = [config, trace_id, 0x28000ea1 | options.q_elements * 3 << 15,
                 0x4100fff0 if ete else 0x4100f433, 0x20001088, 0, 0xcc] + [0x47705a13] * ete
    if options.timestamps and options.metadata_version > 0:
        registers.append(1)
    return _ETE_MAGIC if ete else _ETM4_MAGIC, registers


def _filter_words(options, program):
    """Its length and its text, which has offsets in the program's file."""
    if not options.address_filter:
        return [0]
    (start, end), (address, _, offset) = options.address_filter, program.mapping
    text = f"filter {start - address + offset:#x}/{end - start:#x}@{program.path}".encode()
    return [len(text)] + [int.from_bytes(text[at:at + 8], "little")
                          for at in range(0, len(text) + 1, 8)]


def auxtrace_info(options, cpus, program=None):
    """The record's type and its words."""
    snapshot = int(options.ring_bytes > 0 and not options.aux_sample)
    if options.coresight:
        words = [options.metadata_version, PMU_TYPE << 32 | len(cpus), snapshot]
        for cpu in cpus:
            magic, registers = coresight_registers(options, cpu)
            words += [magic, cpu] + [len(registers)] * (options.metadata_version > 0) + registers
        return 3, words
    if options.protocol == "bts":
        return 2, [PMU_TYPE, *TSC, 1, snapshot]
    switches = 3 if options.cpu_wide else 2 if options.per_cpu else 0
    return 1, [PMU_TYPE, *TSC, 1, _PT_TSC, _PT_NO_RETURN_COMPRESSION, switches, snapshot,
               options.per_cpu, _PT_MTC, 0xf << _PT_MTC_FREQUENCY_SHIFT, pt.TSC_PER_CTC, 1,
               _PT_CYC, pt.NOMINAL_RATIO, *_filter_words(options, program), options.event_trace]


def hardware_id(options, cpu):
    """The payload of AUX_OUTPUT_HW_ID: version 0.1 if sinks are named, otherwise 0.0."""
    return options.trace_id(cpu) | (1 << 56 | options.sink(cpu) << 8 if options.sinks else 0)
