#include "feeder/data/text.h"

#include <ctype.h>
#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <unicode/ucnv.h>
#include <unicode/unorm2.h>
#include <unicode/ustring.h>

#include "common/utf8.h"
#include "common/util.h"
#include "feeder/scratch.h"

enum { READ_BYTES = 1 << 16, MAX_TEXT_BYTES = INT32_MAX };

/* Reads in pieces, so that a pipe works too. */
static bool read_all(struct text *text, FILE *file, size_t limit, struct error *err)
{
    size_t size = 0, capacity = 0, got;
    do {
        if (!array_reserve(&text->data, &capacity, size + READ_BYTES + 1, 1, err)) return false;
        got = fread(text->data + size, 1, READ_BYTES, file);
        size += got;
        if (size > MAX_TEXT_BYTES) return error_fail(err, "it is larger than 2 GiB");
    } while (got == READ_BYTES && size < limit);
    text->end = text->data + size;
    return !ferror(file) || error_fail(err, "%s", strerror(errno));
}

/* From the encoding that the file's byte order mark names, if it has one. */
static bool convert_to_utf8(struct text *text, struct error *err)
{
    UErrorCode status = U_ZERO_ERROR;
    size_t size = (size_t)(text->end - text->data), capacity = MIN_OF(2 * size, MAX_TEXT_BYTES);
    const char *encoding = ucnv_detectUnicodeSignature(text->data, (int32_t)size, NULL, &status);
    if (!encoding) return true;
    char *utf8 = malloc(capacity + 1);
    if (!utf8) return error_fail(err, "no memory for %zu bytes", capacity);
    size =
        (size_t)ucnv_convert("UTF-8", encoding, utf8, (int32_t)capacity, text->data, (int32_t)size, &status);
    free(text->data);
    *text = (struct text){.data = utf8, .end = utf8 + MIN_OF(size, capacity)};
    return U_SUCCESS(status) || error_fail(err, "%s", u_errorName(status));
}

bool text_load(struct text *text, const char *path, size_t limit, struct error *err)
{
    *text = (struct text){0};
    FILE *file = fopen(path, "rbe");
    bool ok = file ? read_all(text, file, limit, err) : error_fail(err, "%s", strerror(errno));
    if (file) fclose(file);
    if (!ok || !convert_to_utf8(text, err))
        return error_usage(err, "cannot read %s (%s); check the path and its permissions", path,
                           err->message);
    /* Padding, and DOS's end-of-file mark. */
    while (text->end > text->data && (text->end[-1] == '\0' || text->end[-1] == '\x1a')) text->end--;
    *text->end = '\0';
    text->next = text->data;
    if (memchr(text->data, '\0', (size_t)(text->end - text->data)))
        return error_usage(err, "%s is not a text file; save it as plain text or CSV, in UTF-8", path);
    return true;
}

void text_free(struct text *text)
{
    free(text->data);
    *text = (struct text){0};
}

char *text_next_line(struct text *text)
{
    if (text->next >= text->end) return NULL;
    char *line = text->next, *stop = line + strcspn(line, "\r\n");
    text->next = stop + (stop[0] == '\r' && stop[1] == '\n' ? 2 : stop < text->end);
    text->line_number++;
    *stop = '\0';
    /* On any line, since files get joined. */
    while (has_prefix(line, UTF8_BYTE_ORDER_MARK)) line += strlen(UTF8_BYTE_ORDER_MARK);
    return line;
}

/* The length of the space, no-break space or zero-width space that starts or ends the text. */
static size_t blank_length(const char *text, size_t length, bool at_end)
{
    static const char *const blanks[] = {" ", "\t", "\f", "\n", "\xc2\xa0", "\xe2\x80\x8b"};
    if (length == 0 || isgraph((unsigned char)text[at_end ? length - 1 : 0])) return 0;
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
        *to++ = no_break || *from == '\n' ? ' ' : *from;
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

struct path text_normalise(const char *text, enum text_form form)
{
    struct path result;
    if (form != TEXT_FOLDED && text_is_ascii(text)) {
        copy_text(result.text, sizeof result.text, text);
        return result;
    }
    UChar wide[PATH_MAX], normal[PATH_MAX];
    UErrorCode status = U_ZERO_ERROR;
    const UNormalizer2 *normaliser = form == TEXT_COMPOSED     ? unorm2_getNFCInstance(&status)
                                     : form == TEXT_DECOMPOSED ? unorm2_getNFDInstance(&status)
                                                               : unorm2_getNFKCCasefoldInstance(&status);
    int32_t length = 0;
    u_strFromUTF8(wide, PATH_MAX, &length, text, -1, &status);
    length = unorm2_normalize(normaliser, wide, length, normal, PATH_MAX, &status);
    u_strToUTF8(result.text, PATH_MAX, NULL, normal, length, &status);
    if (status != U_ZERO_ERROR) copy_text(result.text, sizeof result.text, text);
    return result;
}
