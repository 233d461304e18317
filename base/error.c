#include "base/error.h"

#include <stdarg.h>

#include "base/buffer.h"

struct tracedec_error {
    enum tracedec_error_code code;
    char *message;
};

static const td_error no_memory = {TRACEDEC_ERROR_MEMORY, "out of memory; try again with -j 1"};

td_error *(td_no_memory)(void)
{
    return (td_error *)&no_memory;
}

td_error *td_fail(enum tracedec_error_code code, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    char *message = td_message(format, args);
    va_end(args);

    td_error *error = message ? malloc(sizeof(*error)) : NULL;
    if (!error) {
        free(message);
        return td_no_memory();
    }
    *error = (td_error){code, message};
    return error;
}

enum tracedec_error_code tracedec_error_code(const td_error *error)
{
    return error->code;
}

const char *tracedec_error_message(const td_error *error)
{
    return error->message;
}

void tracedec_error_destroy(td_error *error)
{
    if (!error || error == &no_memory)
        return;
    free(error->message);
    free(error);
}
