/* replay TARGET FILE...: runs inputs through a fuzz target, without libFuzzer. */
#include <stdio.h>
#include <stdlib.h>

#include "base/file.h"
#include "tests/fuzz/fuzz.h"

int main(int argc, char **argv)
{
    const struct target *target = find_target(argc > 1 ? argv[1] : NULL);
    for (int i = 2; i < argc; i++) {
        struct td_file *file;
        fprintf(stderr, "%s\n", argv[i]);
        uint8_t *bytes = succeeded(td_file_open(argv[i], &file)) ? malloc(file->size + 1) : NULL;
        if (!bytes || !succeeded(td_file_read(file, 0, bytes, file->size)))
            fail("cannot read %s", argv[i]);
        run_target(target, bytes, file->size);
        free(bytes);
        td_file_close(file);
    }
    return 0;
}
