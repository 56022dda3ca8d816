/* codec.h: what each image format provides to decode.c. Errors state the cause alone. */
#pragma once
#include "feeder/bytes.h"
#include "feeder/image/pixels.h"
#include "feeder/outcome.h"

/* Even a tiny image may be stored in a tile of this size. */
enum { USUAL_TILE_SIDE = 2048, USUAL_TILE_PIXELS = USUAL_TILE_SIDE * USUAL_TILE_SIDE };

enum alpha { ALPHA_NONE, ALPHA_STRAIGHT, ALPHA_PREMULTIPLIED };

struct image_header {
    uint32_t width, height;
    int orientation; /* EXIF's 1 to 8. */
    /* What `decode` writes for each pixel: red, green, blue and, unless it is ALPHA_NONE, alpha. */
    enum alpha alpha;
    bool deep;     /* Each is a uint16_t, and not a byte. */
    bool negative; /* 0 is white. */
};

static inline size_t header_channels(const struct image_header *header)
{
    return IMAGE_CHANNELS + (header->alpha != ALPHA_NONE);
}

static inline size_t header_row_bytes(const struct image_header *header)
{
    return header->width * header_channels(header) * (header->deep ? 2 : 1);
}

/* A codec whose library is absent gives OUTCOME_FAILED and never OUTCOME_DAMAGED: another feeder may have the
 * library, so no other image may take this one's place. */
struct codec {
    const char *name;
    bool extra; /* Read only with --extra-formats. */
    /* Takes no memory that depends on the image's size. */
    enum outcome (*measure)(struct bytes file, struct image_header *header, struct error *err);

    /* A codec has one of these two. The first writes all the pixels, packed. */
    enum outcome (*decode)(struct bytes file, const struct image_header *header, uint8_t *samples,
                           struct error *err);
    /* `part` is of the image at 1 / divisor of its size. Gives the pixels that decoding all of it would. */
    enum outcome (*decode_part)(struct bytes file, uint32_t divisor, struct rect part,
                                struct scratch *scratch, struct pixels *pixels, struct error *err);
};

extern const struct codec jpeg_codec, png_codec, webp_codec, bmp_codec, gif_codec, tiff_codec, heif_codec,
    avif_codec;

/* HEIC and AVIF share one container, HEIF. `file` begins with its "ftyp" box. */
bool heif_is_avif(struct bytes file);

/* 1, upright, unless the block says otherwise. */
int exif_orientation(struct bytes exif);
