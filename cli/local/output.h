/* output.h: results on standard output. */
#pragma once
#include <jansson.h>

/* Prints a name that came from a file, with its control characters escaped. Returns the bytes printed. */
int print_text(const char *text);

/* Prints the value on one line, with real numbers to `digits` significant digits, or with 0 in full.
 * Prints nothing for NULL. */
void print_json_line(const json_t *value, int digits);

/* Appends the item, and takes it over. If either is NULL or memory is short, it frees both and sets `*array`
 * to NULL, so that only the finished array needs a check. */
void append_item(json_t **array, json_t *item);
