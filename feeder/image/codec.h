/* codec.h: what each image format provides to decode.c. Errors state the cause alone. */
#pragma once
#include "feeder/bytes.h"
#include "feeder/image/pixels.h"
#include "feeder/outcome.h"

struct image_header {
    uint32_t width, height;
    int orientation; /* EXIF's 1 to 8. */
};

struct codec {
    const char *name;
    /* Takes no memory that depends on the image's size. */
    enum outcome (*measure)(struct bytes file, struct image_header *header, struct error *err);

    /* A codec has one of these two. The first writes all the pixels, packed. */
    enum outcome (*decode)(struct bytes file, const struct image_header *header, uint8_t *rgb,
                           struct error *err);
    /* `part` is of the image at 1 / divisor of its size. Gives the pixels that decoding all of it would. */
    enum outcome (*decode_part)(struct bytes file, uint32_t divisor, struct rect part,
                                struct scratch *scratch, struct pixels *pixels, struct error *err);
};

extern const struct codec jpeg_codec, png_codec, webp_codec, bmp_codec;

/* 1, upright, unless the block says otherwise. */
int exif_orientation(struct bytes exif);
