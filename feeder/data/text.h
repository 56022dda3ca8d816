/* text.h: a text file as editors and spreadsheets save it: UTF-8 or what its byte order mark says, any
 * line ends. */
#pragma once
#include <stddef.h>
#include <stdint.h>

#include "feeder/data/paths.h"

struct text {
    char *data, *next, *end;
    size_t line_number; /* Of the line last returned. */
};

/* Reads the file, or its first `limit` bytes. Call text_free whether or not this succeeds. */
bool text_load(struct text *text, const char *path, size_t limit, struct error *err);
void text_free(struct text *text);

/* The next line, which the caller may change; NULL at the end. */
char *text_next_line(struct text *text);

/* These work in place. */
char *text_trim(char *text);
char *text_plain_spaces(char *text); /* In place of no-break ones and line breaks. */
char *text_unquote(char *text);

/* Accepts "12" and "-3", and also "12.0" and "1.2e+01", as pandas and NumPy may write them. */
bool text_to_integer(const char *text, int64_t *value);

bool text_is_ascii(const char *text);

/* Unicode's NFC, in which names are compared; NFD, which macOS writes; and NFKC without case. */
enum text_form { TEXT_COMPOSED, TEXT_DECOMPOSED, TEXT_FOLDED };

/* Bytes that are not UTF-8 come back unchanged. */
struct path text_normalise(const char *text, enum text_form form);
