/* Checksums. */
#ifndef TD_CRC_H
#define TD_CRC_H

#include "base/common.h"

/* The CRC-32 of zlib and of .gnu_debuglink. */
u32 td_crc32(const void *bytes, size_t size);

#endif
