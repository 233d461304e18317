/* What the example fuzzer runs: some A64 code, on a made-up core with an ETMv4 trace unit. */
#ifndef TARGET_H
#define TARGET_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define TARGET_ADDRESS 0x10000
#define TARGET_INPUT_SIZE 6

extern const uint32_t target_code[20];

struct trace {
    size_t size;
    uint8_t bytes[64];
};

/* Returns whether the input made it crash. */
bool target_run(const uint8_t input[TARGET_INPUT_SIZE], struct trace *trace);

#endif
