ACLOCAL_AMFLAGS = -I m4

AM_CPPFLAGS = -D_GNU_SOURCE -D_FILE_OFFSET_BITS=64 -I$(srcdir) -I$(srcdir)/include $(ELF_CFLAGS) \
	$(CMOCKA_CFLAGS)
AM_CFLAGS = -std=gnu11 -pthread -fno-semantic-interposition -Wall -Wextra -Wshadow -Wundef \
	-Wstrict-prototypes -Wmissing-prototypes -Wformat-security -Wvla \
	-Wno-missing-field-initializers
if WERROR
AM_CFLAGS += -Werror
endif

# All of the library's code. The command and the unit tests link it in, so they start sooner and
# run from the build folder.
noinst_LTLIBRARIES = libcore.la
libcore_la_LIBADD = $(ELF_LIBS) $(OPTIONAL_LIBS)
libcore_la_SOURCES = \
	base/arena.c \
	base/arena.h \
	base/buffer.c \
	base/buffer.h \
	base/call_stack.c \
	base/call_stack.h \
	base/common.h \
	base/crc.c \
	base/crc.h \
	base/cursor.h \
	base/error.c \
	base/error.h \
	base/fields.c \
	base/file.c \
	base/file.h \
	base/golden/golden.h \
	base/golden/read.c \
	base/golden/write.c \
	base/intern.c \
	base/intern.h \
	base/itrace.c \
	base/kdebug.h \
	base/map.c \
	base/map.h \
	base/number.c \
	base/number.h \
	base/options.h \
	base/packet.h \
	base/sort.h \
	base/stream.c \
	base/stream.h \
	base/trace.c \
	base/trace.h \
	base/vector.c \
	base/vector.h \
	decoder/arm/arm_flow.c \
	decoder/arm/arm_flow.h \
	decoder/arm/arm_list.h \
	decoder/arm/etm4.c \
	decoder/arm/etm4_list.c \
	decoder/arm/etm4_packet.c \
	decoder/arm/etm4_packet.h \
	decoder/arm/etm4_queue.c \
	decoder/arm/etm4_queue.h \
	decoder/arm/etm4_sprint.c \
	decoder/arm/etm4_walk.c \
	decoder/arm/etm4_walk.h \
	decoder/arm/frames.c \
	decoder/arm/frames.h \
	decoder/arm/mtb.c \
	decoder/arm/mtb_list.c \
	decoder/arm/older_list.c \
	decoder/arm/opencsd.c \
	decoder/arm/opencsd.h \
	decoder/arm/opencsd_elements.c \
	decoder/arm/opencsd_elements.h \
	decoder/engine.c \
	decoder/engine.h \
	decoder/flow.c \
	decoder/flow.h \
	decoder/flow_gaps.c \
	decoder/flow_output.c \
	decoder/flow_parts.h \
	decoder/flow_threads.c \
	decoder/hops.c \
	decoder/hops.h \
	decoder/intel/bts.c \
	decoder/intel/bts.h \
	decoder/intel/intel_list.c \
	decoder/intel/libipt.c \
	decoder/intel/pt.c \
	decoder/intel/pt.h \
	decoder/intel/pt_clock.c \
	decoder/intel/pt_clock.h \
	decoder/intel/pt_packet.c \
	decoder/intel/pt_packet.h \
	decoder/intel/pt_sprint.c \
	decoder/intel/pt_stride.c \
	decoder/intel/pt_stride.h \
	decoder/intel/pt_walk.c \
	decoder/lister.c \
	decoder/lister.h \
	decoder/return_stack.h \
	decoder/shapes.h \
	decoder/table.c \
	decoder/table.h \
	decoder/trial.c \
	decoder/trial.h \
	image/capture.c \
	image/capture.h \
	image/debuginfod.c \
	image/debuginfod.h \
	image/elf.c \
	image/elf.h \
	image/graph.c \
	image/graph.h \
	image/image.c \
	image/image.h \
	image/insn/a64.c \
	image/insn/aarch32.c \
	image/insn/insn.c \
	image/insn/insn.h \
	image/insn/x86.c \
	image/insn/x86_plain.c \
	image/jit.c \
	image/jit.h \
	image/kernel.c \
	image/kernel.h \
	image/line_table.c \
	image/line_table.h \
	image/lines.c \
	image/lines.h \
	image/lines_parts.h \
	image/machine.c \
	image/machine.h \
	image/module.c \
	image/names.c \
	image/placed.c \
	image/placed.h \
	image/plt.c \
	image/routines.c \
	image/routines.h \
	image/sampled.h \
	image/search.c \
	image/search.h \
	image/space.c \
	image/space.h \
	image/symbols.c \
	image/symbols.h \
	pipeline/attach.c \
	pipeline/cutter.c \
	pipeline/cutter.h \
	pipeline/feedback.c \
	pipeline/feedback.h \
	pipeline/filter.c \
	pipeline/filter.h \
	pipeline/given.c \
	pipeline/given.h \
	pipeline/lane.c \
	pipeline/lane.h \
	pipeline/listing.c \
	pipeline/listing.h \
	pipeline/lists.c \
	pipeline/lists.h \
	pipeline/options.c \
	pipeline/options.h \
	pipeline/parts.c \
	pipeline/parts.h \
	pipeline/plan.c \
	pipeline/plan.h \
	pipeline/pool.c \
	pipeline/pool.h \
	pipeline/printer.c \
	pipeline/printer.h \
	pipeline/returns.c \
	pipeline/returns.h \
	pipeline/run.c \
	pipeline/run.h \
	pipeline/sampled.c \
	pipeline/sampled.h \
	pipeline/session.c \
	pipeline/session.h \
	pipeline/shard.c \
	pipeline/shard.h \
	pipeline/totals.c \
	pipeline/totals.h \
	pipeline/witness.c \
	pipeline/witness.h \
	sinks/bitmap.c \
	sinks/branches.c \
	sinks/call_lines.c \
	sinks/call_lines.h \
	sinks/call_tree.c \
	sinks/call_tree.h \
	sinks/callback.c \
	sinks/callers.c \
	sinks/callers.h \
	sinks/capstone.c \
	sinks/capstone.h \
	sinks/chains.c \
	sinks/chains.h \
	sinks/coverage.c \
	sinks/disassembly.c \
	sinks/disassembly.h \
	sinks/edge_maps.c \
	sinks/edge_maps.h \
	sinks/events.c \
	sinks/flame.c \
	sinks/flame_page.c \
	sinks/flame_page.h \
	sinks/folded.c \
	sinks/golden/golden.c \
	sinks/golden/match.c \
	sinks/golden/match.h \
	sinks/golden/namer.c \
	sinks/golden/recorder.c \
	sinks/golden/recorder.h \
	sinks/golden/text.c \
	sinks/golden/text.h \
	sinks/golden/verdict.c \
	sinks/history.c \
	sinks/history.h \
	sinks/instructions.c \
	sinks/itrace.c \
	sinks/kdebug.c \
	sinks/labels.c \
	sinks/labels.h \
	sinks/last.c \
	sinks/layout.c \
	sinks/layout.h \
	sinks/lcov/blocks.c \
	sinks/lcov/blocks.h \
	sinks/lcov/count.c \
	sinks/lcov/count.h \
	sinks/lcov/lcov.c \
	sinks/lcov/tally.c \
	sinks/lcov/tally.h \
	sinks/lcov/tracefile.c \
	sinks/lcov/tracefile.h \
	sinks/pace.c \
	sinks/pace.h \
	sinks/packets.c \
	sinks/pairs.c \
	sinks/pairs.h \
	sinks/places.c \
	sinks/places.h \
	sinks/profile.c \
	sinks/profile_binaries.c \
	sinks/profile_binaries.h \
	sinks/report.c \
	sinks/report.h \
	sinks/sampler.c \
	sinks/samples.c \
	sinks/samples.h \
	sinks/sink.c \
	sinks/sink.h \
	sinks/stacks.c \
	sinks/summary.c \
	sinks/timeline.c \
	sinks/track_formats.c \
	sinks/tracks.c \
	sinks/tracks.h \
	sinks/weigh.c \
	sources/core/code.c \
	sources/core/core.c \
	sources/core/core.h \
	sources/core/headers.c \
	sources/core/loader.c \
	sources/core/notes.c \
	sources/custom.c \
	sources/golden.c \
	sources/ini.c \
	sources/ini.h \
	sources/kdebug/kdebug.c \
	sources/kdebug/kdebug.h \
	sources/kdebug/layout.c \
	sources/kdebug/list.c \
	sources/kdebug/samples.c \
	sources/kdebug/threads.c \
	sources/live/command.c \
	sources/live/counters.c \
	sources/live/counters.h \
	sources/live/event.c \
	sources/live/live.h \
	sources/live/mappings.c \
	sources/live/mappings.h \
	sources/live/pmu.c \
	sources/live/ring.c \
	sources/live/ring.h \
	sources/live/stream.c \
	sources/live/system.c \
	sources/live/thread.c \
	sources/live/thread.h \
	sources/perf/chunks.c \
	sources/perf/header.c \
	sources/perf/jitdump.c \
	sources/perf/perf.c \
	sources/perf/perf.h \
	sources/perf/records.c \
	sources/perf/sample.c \
	sources/perf/sideband.c \
	sources/perf/snapshots.c \
	sources/perf/stacks.c \
	sources/perf/units.c \
	sources/port.c \
	sources/port.h \
	sources/raw/framing.c \
	sources/raw/infer.c \
	sources/raw/models.c \
	sources/raw/models.h \
	sources/raw/raw.c \
	sources/raw/raw.h \
	sources/raw/streams.c \
	sources/raw/text.c \
	sources/raw/units.c \
	sources/registers.c \
	sources/registers.h \
	sources/snapshot.c \
	sources/source.c \
	sources/source.h \
	stack/detours.c \
	stack/detours.h \
	stack/frames.c \
	stack/frames.h \
	stack/join.c \
	stack/join.h \
	stack/parked.c \
	stack/parked.h \
	stack/stack.h \
	stack/stacks.c \
	stack/step.c \
	stack/unwind/cfi.c \
	stack/unwind/endings.c \
	stack/unwind/endings.h \
	stack/unwind/expression.c \
	stack/unwind/follow.c \
	stack/unwind/frame_pointer.c \
	stack/unwind/mask.c \
	stack/unwind/mask.h \
	stack/unwind/planted.c \
	stack/unwind/planted.h \
	stack/unwind/prologue_arm.c \
	stack/unwind/prologue_x86.c \
	stack/unwind/registered.c \
	stack/unwind/rule.h \
	stack/unwind/rules.c \
	stack/unwind/unwind.c \
	stack/unwind/unwind.h \
	stack/unwind/walk.c \
	stack/unwind/walk.h

lib_LTLIBRARIES = libtracedec.la
libtracedec_la_SOURCES =
libtracedec_la_LIBADD = libcore.la
libtracedec_la_LDFLAGS = -version-info 0:0:0 -Wl,--version-script=$(srcdir)/libtracedec.map
include_HEADERS = include/tracedec.h
pkgconfigdir = $(libdir)/pkgconfig
pkgconfig_DATA = tracedec.pc

bin_PROGRAMS = tracedec
tracedec_LDADD = libcore.la
tracedec_SOURCES = \
	cli/arguments.c \
	cli/cli.h \
	cli/main.c \
	cli/output.c \
	cli/progress.c \
	cli/record.c

dist_man_MANS = man/tracedec.1
dist_pkgdata_DATA = share/save-trace.gdb

EXTRA_DIST = .ci .clang-format .clang-tidy LICENSE bootstrap docs libtracedec.map setup.cfg \
	testdata tests/builder tests/programs tests/timeline.proto tests/unit/unit.h

# Above, "bench" would run that target, and "tests" would pack the build folder's tests/ too.
dist-hook:
	$(MKDIR_P) $(distdir)/bench
	cp $(srcdir)/bench/*.py $(distdir)/bench
	cp $(srcdir)/tests/*.py $(distdir)/tests
	find $(distdir) -name __pycache__ -prune -exec rm -r {} +

# Tests. PYTEST_FLAGS='-k NAME' picks some of pytest's.

if HAVE_CMOCKA
TESTS = \
	tests/unit/api \
	tests/unit/base \
	tests/unit/frames \
	tests/unit/image \
	tests/unit/insn \
	tests/unit/jit \
	tests/unit/live \
	tests/unit/ring \
	tests/unit/unwind
endif
EXAMPLE_PROGS = examples/custom_sink examples/custom_source examples/fuzzer
examples_fuzzer_SOURCES = examples/fuzzer.c examples/target.c examples/target.h
examples_fuzzer_LDADD = libtracedec.la
examples_custom_sink_LDADD = libtracedec.la
examples_custom_source_LDADD = libtracedec.la
check_PROGRAMS = $(TESTS) $(EXAMPLE_PROGS) bench/feedback tests/print_frames tests/print_stacks
bench_feedback_SOURCES = bench/driver.h bench/feedback.c
BENCH_PROGS = bench/feedback
if HAVE_OPENCSD
check_PROGRAMS += bench/opencsd
bench_opencsd_SOURCES = bench/driver.h bench/opencsd.c
BENCH_PROGS += bench/opencsd
endif
check_PROGRAMS += tests/mock_fuzzer tests/mock_tracedec
MOCK_KERNEL = tests/mock_kernel.c tests/mock_kernel.h
tests_mock_fuzzer_SOURCES = tests/mock_fuzzer.c $(MOCK_KERNEL)
tests_mock_fuzzer_LDFLAGS = -Wl,--wrap=syscall,--wrap=mmap64,--wrap=ioctl,--wrap=read,--wrap=close \
	-Wl,--wrap=poll,--wrap=waitpid,--wrap=fopen64,--wrap=stat64,--wrap=sysconf
tests_mock_tracedec_SOURCES = $(tracedec_SOURCES) $(MOCK_KERNEL)
tests_mock_tracedec_LDFLAGS = $(tests_mock_fuzzer_LDFLAGS)
LDADD = libcore.la $(CMOCKA_LIBS)
tests_unit_api_LDADD = libtracedec.la $(CMOCKA_LIBS)
tests_unit_jit_LDADD = $(tests_unit_api_LDADD)
AM_TESTS_ENVIRONMENT = export srcdir=$(srcdir);

CLEANFILES = pytest.xml
run_python = TRACEDEC=$(abs_builddir)/tracedec PYTHONDONTWRITEBYTECODE=1 $(PYTHON)

check-local: all $(check_PROGRAMS)
	cd $(srcdir) && $(run_python) -m pytest -q -rfEs --junitxml=$(abs_builddir)/pytest.xml \
		$$($(PYTHON) -c 'import xdist; print("-n auto")' 2>/dev/null) $(PYTEST_FLAGS)

# BENCH_FLAGS=--help lists the benchmarks and their options.
bench: all $(BENCH_PROGS)
	@$(run_python) $(srcdir)/bench/run.py $(BENCH_FLAGS)

# For .ci/tidy.
print-cppflags:
	@printf '%s\n' $(DEFS) $(AM_CPPFLAGS)

.PHONY: bench print-cppflags
