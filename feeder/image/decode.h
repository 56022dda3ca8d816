/* decode.h: an image file's bytes as pixels, whatever its format. Errors state the cause alone. */
#pragma once
#include "feeder/image/codec.h"
#include "feeder/image/resize.h"
#include "vision/options/data.h"

enum { IMAGE_SNIFF_BYTES = 32, MAX_IMAGE_SIDE = 1000000 };

/* Whether a file begins like an image, be it of a format that is refused. */
bool image_is_recognised(struct bytes start);

/* One thread's memory. A zeroed one is ready. */
struct decoder {
    struct scratch decoded, shrunk, turned;
    struct resizer resizer;
};

struct image {
    uint32_t width, height; /* After shrinking and turning. */
    const struct codec *codec;
    struct bytes file; /* Borrowed. */
    struct image_header stored;
    uint32_t divisor;
    enum transparency transparency;
    enum bit_depth bit_depth;
};

/* Reads the header and applies the job's pixel limit, orientation and, in training, --shrink.
 * OUTCOME_FAILED where this host lacks the format's library. */
enum outcome image_open(struct image *image, struct bytes file, const struct data_settings *data,
                        bool training, struct error *err);

/* The pixels of `part`, which is not empty, valid until the decoder is used again. */
enum outcome image_decode(struct decoder *decoder, const struct image *image, struct rect part,
                          struct pixels *pixels, struct error *err);

void decoder_free(struct decoder *decoder);
