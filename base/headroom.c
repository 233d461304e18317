#include "base/headroom.h"

#include <sys/mman.h>

enum {
    HEADROOM = 8 << 20,
};

bool td_has_headroom(void)
{
    void *room = mmap(0, HEADROOM, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return room != MAP_FAILED && munmap(room, HEADROOM) == 0;
}
