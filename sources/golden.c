/* A golden trace holds nothing to decode. This only tells it from the captures. */
#include "base/golden/golden.h"
#include "sources/source.h"

static bool recognizes(const struct td_file *file, const u8 *head, size_t size)
{
    (void)file;
    return size >= TD_GOLDEN_MAGIC_SIZE && memcmp(head, TD_GOLDEN_MAGIC, TD_GOLDEN_MAGIC_SIZE) == 0;
}

static td_error *read_golden(struct td_capture *capture, struct td_file *file)
{
    capture->golden = file;
    return NULL;
}

const struct td_source td_source_golden = {"golden trace", recognizes, read_golden};
