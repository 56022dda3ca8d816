#include "feeder/data/text.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/utf8.h"
#include "common/util.h"
#include "feeder/bytes.h"
#include "feeder/scratch.h"

enum { READ_BYTES = 1 << 16 };

/* Reads in pieces, so that a pipe works too. */
static bool read_all(struct text *text, FILE *file, size_t limit, struct error *err)
{
    size_t size = 0, capacity = 0, got;
    do {
        if (!array_reserve(&text->data, &capacity, size + READ_BYTES + 1, 1, err)) return false;
        got = fread(text->data + size, 1, READ_BYTES, file);
        size += got;
    } while (got == READ_BYTES && size < limit);
    text->end = text->data + size;
    return !ferror(file) || error_fail(err, "%s", strerror(errno));
}

static bool convert_utf16(struct text *text, uint32_t (*unit_at)(const uint8_t *), struct error *err)
{
    const uint8_t *from = (const uint8_t *)text->data;
    size_t size = (size_t)(text->end - text->data);
    char *utf8 = malloc(size / 2 * 3 + 1), *to = utf8;
    if (!utf8) return error_fail(err, "no memory for %zu bytes", size);
    for (size_t at = 0; at + 2 <= size; at += 2) {
        uint32_t code = unit_at(from + at);
        if (code >= 0xd800 && code < 0xdc00 && at + 4 <= size) {
            at += 2;
            code = 0x10000 + ((code & 0x3ff) << 10 | (unit_at(from + at) & 0x3ff));
        }
        to = utf8_write(to, code);
    }
    free(text->data);
    *text = (struct text){.data = utf8, .end = to};
    return true;
}

bool text_load(struct text *text, const char *path, size_t limit, struct error *err)
{
    *text = (struct text){0};
    FILE *file = fopen(path, "rbe");
    bool ok = file ? read_all(text, file, limit, err) : error_fail(err, "%s", strerror(errno));
    if (file) fclose(file);
    if (ok && text->end - text->data >= 2) {
        uint32_t mark = big16((const uint8_t *)text->data);
        if (mark == 0xfeff || mark == 0xfffe)
            ok = convert_utf16(text, mark == 0xfeff ? big16 : little16, err);
    }
    if (!ok)
        return error_usage(err, "cannot read %s (%s); check the path and its permissions", path,
                           err->message);
    /* Padding, and DOS's end-of-file mark. */
    while (text->end > text->data && (text->end[-1] == '\0' || text->end[-1] == '\x1a')) text->end--;
    *text->end = '\0';
    text->next = text->data;
    if (memchr(text->data, '\0', (size_t)(text->end - text->data)))
        return error_usage(err, "%s is not a text file; save it as plain text or CSV", path);
    return true;
}

void text_free(struct text *text)
{
    free(text->data);
    *text = (struct text){0};
}

char *text_next_line(struct text *text)
{
    while (text->next < text->end) {
        char *line = text->next, *stop = line + strcspn(line, "\r\n");
        text->next = stop + (stop[0] == '\r' && stop[1] == '\n' ? 2 : stop < text->end);
        text->line_number++;
        *stop = '\0';
        /* On any line, since files get joined. */
        while (has_prefix(line, UTF8_BYTE_ORDER_MARK)) line += strlen(UTF8_BYTE_ORDER_MARK);
        if (line[strspn(line, " \t\f")]) return line;
    }
    return NULL;
}

/* The length of the space, no-break space or zero-width space that starts or ends the text. */
static size_t blank_length(const char *text, size_t length, bool at_end)
{
    static const char *const blanks[] = {" ", "\t", "\xc2\xa0", "\xe2\x80\x8b"};
    for (size_t i = 0; i < COUNT_OF(blanks); i++) {
        size_t size = strlen(blanks[i]);
        if (size <= length && memcmp(at_end ? text + length - size : text, blanks[i], size) == 0) return size;
    }
    return 0;
}

char *text_trim(char *text)
{
    size_t length = strlen(text), blank;
    while ((blank = blank_length(text, length, true))) length -= blank;
    text[length] = '\0';
    for (; (blank = blank_length(text, length, false)); length -= blank) text += blank;
    return text;
}

char *text_plain_spaces(char *text)
{
    char *to = text;
    for (const char *from = text; *from; from++) {
        bool no_break = from[0] == '\xc2' && from[1] == '\xa0';
        *to++ = no_break ? ' ' : *from;
        from += no_break;
    }
    *to = '\0';
    return text;
}

char *text_unquote(char *text)
{
    size_t length = strlen(text);
    if (length < 2 || text[0] != '"' || text[length - 1] != '"') return text;
    char *to = text;
    for (size_t i = 1; i + 1 < length; i++) {
        *to++ = text[i];
        if (text[i] == '"' && text[i + 1] == '"') i++;
    }
    *to = '\0';
    return text;
}

bool text_to_integer(const char *text, int64_t *value)
{
    if (!isdigit((unsigned char)text[text[0] == '-' || text[0] == '+'])) return false;
    char *rest;
    *value = strtoll(text, &rest, 10);
    if (*rest == ',') return rest[1 + strspn(rest + 1, "0")] == '\0';
    /* Without a point or a sign, "1e5" may as well be a name. */
    if (*rest != '.' && strncasecmp(rest, "e+", 2) != 0) return *rest == '\0';
    double real = strtod(text, &rest);
    if (*rest || fabs(real) > 1e15 || real != floor(real)) return false;
    *value = (int64_t)real;
    return true;
}

bool text_is_ascii(const char *text)
{
    while (*text && (unsigned char)*text < 0x80) text++;
    return *text == '\0';
}
