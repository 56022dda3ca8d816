#include "common/crc32c.h"

#include <pthread.h>
#include <string.h>

static uint32_t table[256];

static void fill_table(void)
{
    for (uint32_t byte = 0; byte < 256; byte++) {
        uint32_t crc = byte;
        for (int bit = 0; bit < 8; bit++) crc = crc >> 1 ^ (crc & 1 ? 0x82f63b78U : 0);
        table[byte] = crc;
    }
}

#ifdef __x86_64__
__attribute__((target("sse4.2"))) static uint32_t add_words(uint32_t crc, const uint8_t *bytes, size_t size)
{
    for (size_t at = 0; at < size; at += 8) {
        uint64_t word;
        memcpy(&word, bytes + at, sizeof word);
        crc = (uint32_t)__builtin_ia32_crc32di(crc, word);
    }
    return crc;
}
#endif

uint32_t crc32c_masked(const void *data, size_t size)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, fill_table);
    const uint8_t *bytes = data;
    uint32_t crc = UINT32_MAX;
    size_t done = 0;
#ifdef __x86_64__
    if (__builtin_cpu_supports("sse4.2")) {
        done = size - size % 8;
        crc = add_words(crc, bytes, done);
    }
#endif
    for (; done < size; done++) crc = crc >> 8 ^ table[(crc ^ bytes[done]) & 0xff];
    crc = ~crc;
    return (crc >> 15 | crc << 17) + 0xa282ead8U;
}
