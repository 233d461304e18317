/* A program's own unwinder, through the shared library, on a core file of x86-64. */
#include <elf.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include <tracedec.h>

#include "tests/unit/unit.h"

enum {
    STACK = 0x70000000,
    JIT = 0x5000, /* its frames have two words, the second of which is the return address */
    RSP = 7,
};

struct core {
    Elf64_Ehdr header;
    Elf64_Phdr segments[2];
    Elf64_Nhdr note;
    char name[8];
    uint32_t status[84];
    uint64_t stack[10];
};

static void write_core(char *path)
{
    struct core core = {
        .header = {{0x7f, 'E', 'L', 'F', ELFCLASS64, ELFDATA2LSB, EV_CURRENT},
                   ET_CORE,
                   EM_X86_64,
                   EV_CURRENT,
                   .e_phoff = sizeof(Elf64_Ehdr),
                   .e_ehsize = sizeof(Elf64_Ehdr),
                   .e_phentsize = sizeof(Elf64_Phdr),
                   .e_phnum = 2},
        .segments = {{PT_NOTE, 0, offsetof(struct core, note), 0, 0, 20 + sizeof(core.status)},
                     {PT_LOAD, PF_R | PF_W, offsetof(struct core, stack), STACK, 0,
                      sizeof(core.stack), sizeof(core.stack)}},
        .note = {5, sizeof(core.status), NT_PRSTATUS},
        .name = "CORE",
        /* The thread, rbp, rip and rsp. */
        .status = {[8] = 77, [36] = STACK, [60] = 0x1000, [66] = STACK},
        .stack = {STACK + 48, JIT + 1, 0, JIT + 2, 0, 0x2000, 0, 0x3000},
    };
    int fd = mkstemp(path);
    require(fd >= 0);
    assert_int_equal(write(fd, &core, sizeof(core)), sizeof(core));
    close(fd);
}

/* `arg` points at the size that it takes a frame to have. */
static enum tracedec_walk_end leave_jit(void *arg, struct tracedec_frame *frame)
{
    assert_int_equal(frame->machine, EM_X86_64);
    if (frame->pc >> 12 != JIT >> 12)
        return TRACEDEC_WALK_UNRECOGNIZED;
    uint64_t offset = frame->registers[RSP] + 8 - frame->stack_address;
    require(frame->known >> RSP & 1 && offset + 8 <= frame->stack_size && !frame->exact);
    memcpy(&frame->pc, (const char *)frame->stack + offset, 8);
    frame->registers[RSP] += *(uint64_t *)arg;
    return TRACEDEC_WALK_CONTINUES;
}

static void expect(tracedec_unwind_fn *fn, uint64_t size, const char *frames, const char *end)
{
    char path[] = "/tmp/tracedec-core-XXXXXX";
    write_core(path);
    struct tracedec_session *session = tracedec_session_create();
    FILE *out = tmpfile();
    require(session && out);
    assert_null(tracedec_session_set(session, "input", path));
    assert_null(tracedec_session_set(session, "stacks", NULL));
    assert_null(tracedec_session_set(session, "json", NULL));
    tracedec_session_set_unwinder(session, fn, &size);
    assert_null(tracedec_session_write(session, fileno(out)));
    char text[4096] = "";
    assert_true(pread(fileno(out), text, sizeof(text) - 1, 0) > 0);
    assert_non_null(strstr(text, frames));
    assert_non_null(strstr(text, end));
    tracedec_session_destroy(session);
    fclose(out);
    unlink(path);
}

TEST(frame_records_alone_skip_the_callers_of_a_jits_frames)
{
    expect(NULL, 0, "[\"0x1000\",\"0x5001\",\"0x3000\"]", "completed");
}

TEST(a_registered_unwinder_takes_over_and_hands_back)
{
    expect(leave_jit, 16, "[\"0x1000\",\"0x5001\",\"0x5002\",\"0x2000\",\"0x3000\"]", "completed");
}

TEST(one_that_makes_no_progress_or_leaves_the_stack_ends_the_walk)
{
    expect(leave_jit, 0, "[\"0x1000\",\"0x5001\"]", "aborted");
    expect(leave_jit, 4096, "[\"0x1000\",\"0x5001\"]", "aborted");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(frame_records_alone_skip_the_callers_of_a_jits_frames),
        cmocka_unit_test(a_registered_unwinder_takes_over_and_hands_back),
        cmocka_unit_test(one_that_makes_no_progress_or_leaves_the_stack_ends_the_walk),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
