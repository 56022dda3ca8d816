#include <stdlib.h>

#include "common/util.h"
#include "feeder/image/codec.h"

enum { FILE_HEADER_BYTES = 14, CORE_HEADER_BYTES = 12, INFO_HEADER_BYTES = 40, MASK_BYTES = 12 };
enum compression { PLAIN = 0, RLE8 = 1, RLE4 = 2, BIT_FIELDS = 3, ALPHA_BIT_FIELDS = 6 };
enum escape { END_OF_ROW = 0, END_OF_IMAGE = 1, MOVE = 2 };

struct bitmap {
    uint32_t width, height, bits, compression;
    bool top_down;
    uint32_t masks[IMAGE_CHANNELS + 1]; /* The last is alpha's, or 0. */
    uint8_t palette[256][IMAGE_CHANNELS];
    struct bytes rows;
};

static void read_palette(struct bitmap *bitmap, struct bytes file, size_t header_bytes)
{
    size_t entry_bytes = header_bytes == CORE_HEADER_BYTES ? 3 : 4;
    size_t at = FILE_HEADER_BYTES + header_bytes;
    for (size_t i = 0; i < 256 && at + entry_bytes <= file.size - bitmap->rows.size; i++, at += entry_bytes)
        for (size_t c = 0; c < IMAGE_CHANNELS; c++) bitmap->palette[i][c] = file.data[at + 2 - c];
}

static bool read_masks(struct bitmap *bitmap, struct bytes file, size_t header_bytes)
{
    bool stated = bitmap->compression != PLAIN;
    size_t at = FILE_HEADER_BYTES + INFO_HEADER_BYTES;
    if (stated && file.size < at + MASK_BYTES) return false;
    uint32_t field_bits = bitmap->bits == 16 ? 5 : 8;
    for (size_t c = 0; c < IMAGE_CHANNELS; c++) {
        bitmap->masks[c] =
            stated ? little32(file.data + at + 4 * c) : ((1U << field_bits) - 1) << (field_bits * (2 - c));
        if (bitmap->masks[c] == 0) return false;
    }
    bool has_fourth =
        bitmap->compression == ALPHA_BIT_FIELDS || header_bytes >= INFO_HEADER_BYTES + MASK_BYTES + 4;
    if (stated && has_fourth && file.size >= at + MASK_BYTES + 4)
        bitmap->masks[IMAGE_CHANNELS] = little32(file.data + at + MASK_BYTES);
    return true;
}

static bool is_supported(const struct bitmap *bitmap)
{
    uint32_t bits = bitmap->bits;
    bool direct = bits == 16 || bits == 24 || bits == 32;
    switch (bitmap->compression) {
    case PLAIN: return direct || bits == 1 || bits == 2 || bits == 4 || bits == 8;
    case RLE8: return bits == 8;
    case RLE4: return bits == 4;
    case BIT_FIELDS:
    case ALPHA_BIT_FIELDS: return direct;
    default: return false;
    }
}

static enum outcome parse(struct bytes file, struct bitmap *bitmap, struct error *err)
{
    *bitmap = (struct bitmap){0};
    if (file.size < FILE_HEADER_BYTES + CORE_HEADER_BYTES) return outcome_damaged(err, "the BMP ends early");
    const uint8_t *header = file.data + FILE_HEADER_BYTES;
    size_t header_bytes = little32(header), rows_at = little32(file.data + 10);
    if (rows_at > file.size || rows_at < FILE_HEADER_BYTES + header_bytes)
        return outcome_damaged(err, "the BMP's header is corrupt");
    bitmap->rows = (struct bytes){file.data + rows_at, file.size - rows_at};
    if (header_bytes == CORE_HEADER_BYTES) {
        bitmap->width = little16(header + 4);
        bitmap->height = little16(header + 6);
        bitmap->bits = little16(header + 10);
    } else if (header_bytes >= INFO_HEADER_BYTES) {
        int64_t height = (int32_t)little32(header + 8);
        bitmap->width = little32(header + 4);
        bitmap->height = (uint32_t)llabs(height);
        bitmap->top_down = height < 0;
        bitmap->bits = little16(header + 14);
        bitmap->compression = little32(header + 16);
    }
    if (!is_supported(bitmap))
        return outcome_damaged(err, "BMP with %u bits and compression %u is not supported", bitmap->bits,
                               bitmap->compression);
    if (bitmap->bits <= 8)
        read_palette(bitmap, file, header_bytes);
    else if (!read_masks(bitmap, file, header_bytes))
        return outcome_damaged(err, "the BMP's colour masks are corrupt");
    return OUTCOME_OK;
}

static size_t channels_of(const struct bitmap *bitmap)
{
    return IMAGE_CHANNELS + (bitmap->masks[IMAGE_CHANNELS] != 0);
}

static uint8_t *row_at(const struct bitmap *bitmap, uint8_t *samples, size_t stored_row)
{
    size_t y = bitmap->top_down ? stored_row : bitmap->height - 1 - stored_row;
    return samples + y * bitmap->width * channels_of(bitmap);
}

static unsigned palette_index(const uint8_t *row, size_t x, unsigned bits)
{
    size_t bit = x * bits;
    return (row[bit / 8] >> (8 - bits - bit % 8)) & ((1U << bits) - 1);
}

static void convert_direct(const struct bitmap *bitmap, const uint8_t *from, uint8_t *to)
{
    size_t step = bitmap->bits / 8, channels = channels_of(bitmap);
    for (size_t c = 0; c < channels; c++) {
        int shift = __builtin_ctz(bitmap->masks[c]);
        uint32_t top = bitmap->masks[c] >> shift;
        for (size_t x = 0; x < bitmap->width; x++) {
            uint32_t word = 0;
            for (size_t i = 0; i < step; i++) word |= (uint32_t)from[x * step + i] << (8 * i);
            uint64_t value = (word >> shift) & top;
            to[x * channels + c] = (uint8_t)(top == 255 ? value : value * 255 / top);
        }
    }
}

/* Many programs declare an alpha channel and leave it at zero. Viewers show such an image as opaque. */
static void fill_unused_alpha(uint8_t *rgba, size_t pixels)
{
    for (size_t i = 0; i < pixels; i++)
        if (rgba[4 * i + 3] != 0) return;
    for (size_t i = 0; i < pixels; i++) rgba[4 * i + 3] = 255;
}

static bool decode_plain(const struct bitmap *bitmap, uint8_t *samples)
{
    size_t row_bytes = divide_up((uint64_t)bitmap->width * bitmap->bits, 8), stride = round_up(row_bytes, 4);
    if (bitmap->rows.size < stride * (bitmap->height - 1) + row_bytes) return false;
    for (size_t y = 0; y < bitmap->height; y++) {
        const uint8_t *from = bitmap->rows.data + y * stride;
        uint8_t *to = row_at(bitmap, samples, y);
        if (bitmap->bits > 8) convert_direct(bitmap, from, to);
        for (size_t x = 0; bitmap->bits <= 8 && x < bitmap->width; x++)
            memcpy(to + x * IMAGE_CHANNELS, bitmap->palette[palette_index(from, x, bitmap->bits)],
                   IMAGE_CHANNELS);
    }
    if (bitmap->masks[IMAGE_CHANNELS]) fill_unused_alpha(samples, (size_t)bitmap->width * bitmap->height);
    return true;
}

/* Paints `count` pixels from indices that repeat after `period` of them. */
static void paint(const struct bitmap *bitmap, uint8_t *row, size_t x, const uint8_t *indices, size_t count,
                  size_t period)
{
    for (size_t i = 0; i < count && x + i < bitmap->width; i++)
        memcpy(row + (x + i) * IMAGE_CHANNELS,
               bitmap->palette[palette_index(indices, i % period, bitmap->bits)], IMAGE_CHANNELS);
}

static bool decode_runs(const struct bitmap *bitmap, uint8_t *samples)
{
    for (size_t i = 0; i < (size_t)bitmap->width * bitmap->height; i++)
        memcpy(samples + i * IMAGE_CHANNELS, bitmap->palette[0], IMAGE_CHANNELS);
    const uint8_t *at = bitmap->rows.data, *end = at + bitmap->rows.size;
    for (size_t x = 0, y = 0; y < bitmap->height;) {
        if (end - at < 2) return y + 1 == bitmap->height && x >= bitmap->width;
        size_t count = at[0], code = at[1];
        size_t operand_bytes = code == MOVE ? 2 : round_up(divide_up(code * bitmap->bits, 8), 2);
        at += 2;
        if (count > 0) {
            paint(bitmap, row_at(bitmap, samples, y), x, at - 1, count, bitmap->compression == RLE4 ? 2 : 1);
            x += count;
        } else if (code == END_OF_ROW) {
            x = 0;
            y++;
        } else if (code == END_OF_IMAGE) {
            break;
        } else if ((size_t)(end - at) < operand_bytes) {
            return false;
        } else {
            if (code != MOVE) paint(bitmap, row_at(bitmap, samples, y), x, at, code, code);
            x += code == MOVE ? at[0] : code;
            y += code == MOVE ? at[1] : 0;
            at += operand_bytes;
        }
    }
    return true;
}

static enum outcome measure(struct bytes file, struct image_header *header, struct error *err)
{
    struct bitmap bitmap;
    enum outcome outcome = parse(file, &bitmap, err);
    *header = (struct image_header){.width = bitmap.width,
                                    .height = bitmap.height,
                                    .orientation = 1,
                                    .alpha = bitmap.masks[IMAGE_CHANNELS] ? ALPHA_STRAIGHT : ALPHA_NONE};
    return outcome;
}

static enum outcome decode(struct bytes file, const struct image_header *header, uint8_t *samples,
                           struct error *err)
{
    (void)header;
    struct bitmap bitmap;
    enum outcome outcome = parse(file, &bitmap, err);
    if (outcome != OUTCOME_OK) return outcome;
    bool runs = bitmap.compression == RLE8 || bitmap.compression == RLE4;
    if (runs ? decode_runs(&bitmap, samples) : decode_plain(&bitmap, samples)) return OUTCOME_OK;
    return outcome_damaged(err, "the BMP ends early");
}

const struct codec bmp_codec = {.name = "BMP", .measure = measure, .decode = decode};
