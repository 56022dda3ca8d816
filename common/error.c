#include "common/error.h"

#include <stdarg.h>
#include <stdio.h>

void error_format(struct error *err, enum error_code code, const char *format, ...)
{
    /* Built aside, since an argument may be the old message. */
    struct error fresh = {.code = code};
    va_list args;
    va_start(args, format);
    vsnprintf(fresh.message, sizeof fresh.message, format, args);
    va_end(args);
    *err = fresh;
}

void error_prefix(struct error *err, const char *format, ...)
{
    char context[sizeof err->message];
    va_list args;
    va_start(args, format);
    vsnprintf(context, sizeof context, format, args);
    va_end(args);
    error_format(err, err->code, "%s: %s", context, err->message);
}
