#include "cli/local/output.h"

#include <ctype.h>
#include <stdio.h>

int print_text(const char *text)
{
    int printed = 0;
    for (const unsigned char *c = (const unsigned char *)text; *c; c++)
        printed += iscntrl(*c) ? printf("\\x%02x", *c) : putchar(*c) != EOF;
    return printed;
}
