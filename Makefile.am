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
libcore_la_SOURCES =
include base/files.am
include image/files.am
include sources/files.am
include decoder/files.am
include stack/files.am
include sinks/files.am
include pipeline/files.am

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

include tests/tests.am
include tests/fuzz/fuzz.am

# BENCH_FLAGS=--help lists the benchmarks and their options.
bench: all $(BENCH_PROGS)
	@$(run_python) $(srcdir)/bench/run.py $(BENCH_FLAGS)

# For .ci/tidy.
print-cppflags:
	@printf '%s\n' $(DEFS) $(AM_CPPFLAGS)

.PHONY: bench print-cppflags
