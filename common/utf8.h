/* utf8.h: single characters, from and to UTF-8. */
#pragma once
#include <stddef.h>
#include <stdint.h>

#define UTF8_BYTE_ORDER_MARK "\xef\xbb\xbf"

/* The length of the well-formed character that starts a terminated text; else 0. */
static inline size_t utf8_read(const char *text, uint32_t *code)
{
    static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    const unsigned char *c = (const unsigned char *)text;
    *code = c[0];
    if (c[0] < 0x80) return 1;
    if (c[0] < 0xc0 || c[0] >= 0xf8) return 0;
    size_t bytes = 2U + (c[0] >= 0xe0) + (c[0] >= 0xf0);
    *code &= 0x7fU >> bytes;
    for (size_t i = 1; i < bytes; i++) {
        if ((c[i] & 0xc0) != 0x80) return 0;
        *code = *code << 6 | (c[i] & 0x3fU);
    }
    return *code < least[bytes] || *code > 0x10ffff || (*code >= 0xd800 && *code <= 0xdfff) ? 0 : bytes;
}

/* Writes up to four bytes, and returns their end. */
static inline char *utf8_write(char *to, uint32_t code)
{
    static const uint8_t leads[] = {0, 0xc0, 0xe0, 0xf0};
    int more = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    *to++ = (char)(leads[more] | code >> (6 * more));
    while (more-- > 0) *to++ = (char)(0x80 | ((code >> (6 * more)) & 0x3f));
    return to;
}
