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

void print_json_line(const json_t *value, int digits)
{
    if (json_dumpf(value, stdout, JSON_COMPACT | JSON_REAL_PRECISION(digits)) == 0) putchar('\n');
}

void append_item(json_t **array, json_t *item)
{
    if (json_array_append_new(*array, item) == 0) return;
    json_decref(*array);
    *array = NULL;
}
