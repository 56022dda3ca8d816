#include "feeder/image/decode.h"

#include "common/util.h"
#include "feeder/image/flatten.h"

enum { MAX_DIVISOR = 8 };

struct signature {
    size_t at, length;
    const char *bytes;
    const struct codec *codec;
    const char *refused; /* The format's name, where there is no codec. */
};

static const struct signature signatures[] = {
    {0, 3, "\xff\xd8\xff", &jpeg_codec, NULL},
    {0, 8, "\x89PNG\r\n\x1a\n", &png_codec, NULL},
    {8, 7, "WEBPVP8", &webp_codec, NULL},
    {0, 2, "BM", &bmp_codec, NULL},
    {0, 4, "GIF8", &gif_codec, NULL},
    {0, 4, "II*\0", &tiff_codec, NULL},
    {0, 4, "MM\0*", &tiff_codec, NULL},
    {0, 4, "II+\0", &tiff_codec, NULL},
    {0, 4, "MM\0+", &tiff_codec, NULL},
    {4, 7, "ftypavi", &heif_codec, NULL},
    {4, 7, "ftyphei", &heif_codec, NULL},
    {4, 7, "ftyphev", &heif_codec, NULL},
    {4, 8, "ftypmif1", &heif_codec, NULL},
    {0, 2, "\xff\x0a", NULL, "JPEG XL"},
    {4, 4, "JXL ", NULL, "JPEG XL"},
    {4, 4, "jP  ", NULL, "JPEG 2000"},
    {0, 3, "P5\n", NULL, "PGM"},
    {0, 3, "P6\n", NULL, "PPM"},
};

static const struct signature *identify(struct bytes start)
{
    for (size_t i = 0; i < COUNT_OF(signatures); i++) {
        const struct signature *s = &signatures[i];
        if (start.size < s->at + s->length || memcmp(start.data + s->at, s->bytes, s->length) != 0) continue;
        /* Text begins with "BM" too; a bitmap goes on with the small size of its header. */
        if (s->codec != &bmp_codec || (start.size >= 18 && little32(start.data + 14) < 256)) return s;
    }
    return NULL;
}

bool image_is_recognised(struct bytes start)
{
    return identify(start) != NULL;
}

static bool is_transposed(int orientation)
{
    return orientation >= 5;
}

static bool mirrors_stored_x(int orientation)
{
    return orientation == 2 || orientation == 3 || orientation == 7 || orientation == 8;
}

static bool mirrors_stored_y(int orientation)
{
    return orientation == 3 || orientation == 4 || orientation == 6 || orientation == 7;
}

static uint32_t shrunk(uint32_t side, uint32_t divisor)
{
    return (uint32_t)divide_up(side, divisor);
}

enum outcome image_open(struct image *image, struct bytes file, const struct data_settings *data,
                        bool training, struct error *err)
{
    if (file.size == 0) return outcome_damaged(err, "the file is empty");
    const struct signature *signature = identify(file);
    if (!signature)
        return outcome_damaged(err, "it is not a JPEG, PNG, WebP, BMP, GIF, TIFF, HEIC or AVIF image");
    const struct codec *codec =
        signature->codec == &heif_codec && heif_is_avif(file) ? &avif_codec : signature->codec;
    if (!codec) return outcome_damaged(err, "%s is not supported", signature->refused);
    if (codec->extra && !data->extra_formats)
        return outcome_damaged(err, "%s is read only with --extra-formats", codec->name);

    *image = (struct image){.codec = codec,
                            .file = file,
                            .divisor = 1,
                            .transparency = data->transparency,
                            .bit_depth = data->bit_depth};
    struct image_header *stored = &image->stored;
    enum outcome outcome = image->codec->measure(file, stored, err);
    if (outcome != OUTCOME_OK) return outcome;
    if ((uint64_t)stored->width * stored->height > (uint64_t)data->max_pixels)
        return outcome_damaged(err, "its %u x %u pixels are more than --max-pixels %lld", stored->width,
                               stored->height, (long long)data->max_pixels);
    uint32_t short_side = MIN_OF(stored->width, stored->height);
    if (short_side == 0 || MAX_OF(stored->width, stored->height) > MAX_IMAGE_SIDE)
        return outcome_damaged(err, "the %s claims %u x %u pixels", image->codec->name, stored->width,
                               stored->height);

    if (!data->exif_orientation) stored->orientation = 1;
    while (training && data->shrink > 0 && image->divisor < MAX_DIVISOR &&
           short_side / (2 * image->divisor) >= data->shrink)
        image->divisor *= 2;
    bool transposed = is_transposed(stored->orientation);
    image->width = shrunk(transposed ? stored->height : stored->width, image->divisor);
    image->height = shrunk(transposed ? stored->width : stored->height, image->divisor);
    return OUTCOME_OK;
}

static struct rect stored_part(const struct image *image, struct rect part)
{
    int orientation = image->stored.orientation;
    if (is_transposed(orientation)) part = (struct rect){part.y, part.x, part.height, part.width};
    if (mirrors_stored_x(orientation))
        part.x = shrunk(image->stored.width, image->divisor) - part.x - part.width;
    if (mirrors_stored_y(orientation))
        part.y = shrunk(image->stored.height, image->divisor) - part.y - part.height;
    return part;
}

static bool turn(struct decoder *decoder, int orientation, struct pixels *pixels, struct error *err)
{
    struct pixels from = *pixels;
    uint8_t *to = scratch_reserve(&decoder->turned, (size_t)from.width * from.height * IMAGE_CHANNELS, err);
    if (!to) return false;
    ptrdiff_t across = IMAGE_CHANNELS, down = (ptrdiff_t)from.stride;
    if (mirrors_stored_x(orientation)) {
        from.data += (from.width - 1) * across;
        across = -across;
    }
    if (mirrors_stored_y(orientation)) {
        from.data += (from.height - 1) * down;
        down = -down;
    }
    bool transposed = is_transposed(orientation);
    ptrdiff_t x_step = transposed ? down : across, y_step = transposed ? across : down;
    *pixels =
        transposed ? pixels_packed(to, from.height, from.width) : pixels_packed(to, from.width, from.height);
    for (ptrdiff_t y = 0; y < pixels->height; y++)
        for (ptrdiff_t x = 0; x < pixels->width; x++, to += IMAGE_CHANNELS)
            memcpy(to, from.data + y * y_step + x * x_step, IMAGE_CHANNELS);
    return true;
}

static bool shrink(struct decoder *decoder, uint32_t divisor, struct pixels *pixels, struct error *err)
{
    uint32_t width = shrunk(pixels->width, divisor), height = shrunk(pixels->height, divisor);
    struct view view = {.x = {.length = pixels->width, .scaled = width, .count = width},
                        .y = {.length = pixels->height, .scaled = height, .count = height}};
    uint8_t *to = scratch_reserve(&decoder->shrunk, (size_t)width * height * IMAGE_CHANNELS, err);
    struct rect needed;
    if (!to || !resize_prepare(&decoder->resizer, &view, INTERPOLATION_BILINEAR, &needed, err)) return false;
    resize_run(&decoder->resizer, pixels_within(*pixels, needed), to);
    *pixels = pixels_packed(to, width, height);
    return true;
}

/* For the formats that decode all or nothing. */
static enum outcome decode_and_cut(struct decoder *decoder, const struct image *image, struct rect part,
                                   struct pixels *pixels, struct error *err)
{
    const struct image_header *stored = &image->stored;
    uint8_t *samples = scratch_reserve(&decoder->decoded, header_row_bytes(stored) * stored->height, err);
    if (!samples) return OUTCOME_FAILED;
    enum outcome outcome = image->codec->decode(image->file, stored, samples, err);
    if (outcome != OUTCOME_OK) return outcome;
    flatten(samples, stored, image->transparency, image->bit_depth);
    *pixels = pixels_packed(samples, stored->width, stored->height);
    if (image->divisor > 1 && !shrink(decoder, image->divisor, pixels, err)) return OUTCOME_FAILED;
    *pixels = pixels_within(*pixels, part);
    return OUTCOME_OK;
}

enum outcome image_decode(struct decoder *decoder, const struct image *image, struct rect part,
                          struct pixels *pixels, struct error *err)
{
    const struct codec *codec = image->codec;
    part = stored_part(image, part);
    enum outcome outcome = codec->decode_part ? codec->decode_part(image->file, image->divisor, part,
                                                                   &decoder->decoded, pixels, err)
                                              : decode_and_cut(decoder, image, part, pixels, err);
    if (outcome != OUTCOME_OK || image->stored.orientation == 1) return outcome;
    return turn(decoder, image->stored.orientation, pixels, err) ? OUTCOME_OK : OUTCOME_FAILED;
}

void decoder_free(struct decoder *decoder)
{
    scratch_free(&decoder->decoded);
    scratch_free(&decoder->shrunk);
    scratch_free(&decoder->turned);
    resizer_free(&decoder->resizer);
}
