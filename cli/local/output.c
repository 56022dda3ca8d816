#include "cli/local/output.h"

#include <ctype.h>
#include <errno.h>

#include "common/durable_file.h"
#include "common/log.h"

int print_text(const char *text)
{
    int printed = 0;
    for (const unsigned char *c = (const unsigned char *)text; *c; c++)
        printed += iscntrl(*c) ? printf("\\x%02x", *c) : putchar(*c) != EOF;
    return printed;
}

int finish_output(bool succeeded, struct error *err)
{
    if ((fflush(stdout) != 0 || ferror(stdout)) && succeeded)
        succeeded = error_writing(err, "standard output", errno);
    return succeeded ? 0 : log_failure(err);
}
