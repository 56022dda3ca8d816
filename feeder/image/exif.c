#include <string.h>

#include "feeder/image/codec.h"

enum { TIFF_HEADER_BYTES = 8, ENTRY_BYTES = 12, ENTRY_VALUE = 8, ORIENTATION_TAG = 0x0112 };

int exif_orientation(struct bytes exif)
{
    static const char prefix[6] = "Exif\0";
    if (exif.size >= sizeof prefix && memcmp(exif.data, prefix, sizeof prefix) == 0)
        exif = (struct bytes){exif.data + sizeof prefix, exif.size - sizeof prefix};
    if (exif.size < TIFF_HEADER_BYTES) return 1;
    bool little = memcmp(exif.data, "II", 2) == 0;
    if (!little && memcmp(exif.data, "MM", 2) != 0) return 1;
    uint32_t (*read16)(const uint8_t *) = little ? little16 : big16;

    size_t at = little ? little32(exif.data + 4) : big32(exif.data + 4);
    if (at + 2 > exif.size) return 1;
    uint32_t entries = read16(exif.data + at);
    for (at += 2; entries > 0 && at + ENTRY_BYTES <= exif.size; entries--, at += ENTRY_BYTES) {
        if (read16(exif.data + at) != ORIENTATION_TAG) continue;
        uint32_t value = read16(exif.data + at + ENTRY_VALUE);
        return value >= 1 && value <= 8 ? (int)value : 1;
    }
    return 1;
}
