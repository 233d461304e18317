/* A program's own record of its stacks. Compile this file without optimisation. */
#include "checkpoint.h"

#include <link.h>
#include <stdio.h>
#include <unwind.h>

static int prints;

static int print_object(struct dl_phdr_info *object, UNUSED size_t size, UNUSED void *arg)
{
    printf("object %lx %s\n", (unsigned long)object->dlpi_addr, object->dlpi_name);
    return 0;
}

/* A frame that a signal interrupted has a star. */
static _Unwind_Reason_Code print_frame(struct _Unwind_Context *context, UNUSED void *arg)
{
    int interrupted;
    unsigned long address = _Unwind_GetIPInfo(context, &interrupted);
    printf(" %s%lx", interrupted ? "*" : "", address);
    return _URC_NO_REASON;
}

static void mark(void)
{
}

void checkpoint(void)
{
    mark();
    if (!prints)
        return;
    printf("stack");
    _Unwind_Backtrace(print_frame, NULL);
    printf("\n");
}

/* Only a run with an argument unwinds, so that the path of one without stays short. */
__attribute__((constructor)) static void begin(int count)
{
    prints = count > 1;
    if (prints) {
        printf("mark %lx\n", (unsigned long)mark);
        dl_iterate_phdr(print_object, NULL);
    }
}
