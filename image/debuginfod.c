#include "image/debuginfod.h"

#include <dlfcn.h>
#include <errno.h>
#include <unistd.h>

#include "base/headroom.h"

typedef int find_fn(void *client, const unsigned char *id, int size, char **path);

struct td_debuginfod {
    void *client; /* NULL if the library could not be loaded */
    find_fn *find_executable;
    find_fn *find_debuginfo;
    void (*end)(void *client);
};

/* The library stays loaded: libcurl, beneath it, is not safe to unload. */
static struct td_debuginfod *create(void)
{
    struct td_debuginfod *self = calloc(1, sizeof(*self));
    void *library = self ? dlopen("libdebuginfod.so.1", RTLD_LAZY) : NULL;
    if (!library)
        return self;
    void *(*begin)(void) = (void *(*)(void))dlsym(library, "debuginfod_begin");
    self->find_executable = (find_fn *)dlsym(library, "debuginfod_find_executable");
    self->find_debuginfo = (find_fn *)dlsym(library, "debuginfod_find_debuginfo");
    self->end = (void (*)(void *))dlsym(library, "debuginfod_end");
    if (begin && self->find_executable && self->find_debuginfo && self->end)
        self->client = begin();
    return self;
}

char *td_debuginfod_fetch(struct td_images *images, const struct td_build_id *id, bool debug,
                          const char **reason)
{
    const char *servers = getenv("DEBUGINFOD_URLS");
    *reason = "DEBUGINFOD_URLS names no server";
    if (!servers || !*servers)
        return NULL;
    errno = 0;
    bool has_room = td_has_headroom();
    if (has_room && !images->debuginfod)
        images->debuginfod = create();
    if (!has_room || !images->debuginfod || errno == ENOMEM)
        images->out_of_memory = true;
    const struct td_debuginfod *self = images->debuginfod;
    *reason = "libdebuginfod.so.1 could not be loaded";
    if (!has_room || !self || !self->client)
        return NULL;
    char *path = NULL;
    find_fn *find = debug ? self->find_debuginfo : self->find_executable;
    int fd = find(self->client, id->bytes, (int)td_build_id_size(id), &path);
    if (fd == -ENOMEM || (fd < 0 && errno == ENOMEM))
        images->out_of_memory = true;
    if (fd < 0) {
        *reason = td_elf_problem(-fd);
        return NULL;
    }
    close(fd);
    return path;
}

void td_debuginfod_destroy(struct td_debuginfod *debuginfod)
{
    if (debuginfod && debuginfod->client)
        debuginfod->end(debuginfod->client);
    free(debuginfod);
}
