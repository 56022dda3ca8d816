#include <png.h>
#include <stdlib.h>
#include <string.h>

#include "feeder/image/codec.h"

enum { SIGNATURE_BYTES = 8, CHUNK_HEAD_BYTES = 8, CHUNK_OVERHEAD_BYTES = 12 };

struct reader {
    png_structp png;
    png_infop info;
    struct bytes rest;
    bool out_of_memory;
    struct error *err;
};

/* By hand, since libpng would inflate colour profiles and text on its way. */
static enum outcome measure(struct bytes file, struct image_header *header, struct error *err)
{
    const uint8_t *first = file.data + SIGNATURE_BYTES;
    if (file.size < SIGNATURE_BYTES + CHUNK_HEAD_BYTES + 10 || memcmp(first + 4, "IHDR", 4) != 0)
        return outcome_damaged(err, "the PNG does not begin with its header");
    const uint8_t *fields = first + CHUNK_HEAD_BYTES;
    *header = (struct image_header){.width = big32(fields),
                                    .height = big32(fields + 4),
                                    .orientation = 1,
                                    .alpha = fields[9] & PNG_COLOR_MASK_ALPHA ? ALPHA_STRAIGHT : ALPHA_NONE,
                                    .deep = fields[8] == 16};
    for (size_t at = SIGNATURE_BYTES; at + CHUNK_OVERHEAD_BYTES <= file.size;) {
        size_t length = big32(file.data + at);
        if (length > file.size - at - CHUNK_OVERHEAD_BYTES) break;
        if (memcmp(file.data + at + 4, "eXIf", 4) == 0)
            header->orientation = exif_orientation((struct bytes){file.data + at + CHUNK_HEAD_BYTES, length});
        if (memcmp(file.data + at + 4, "tRNS", 4) == 0) header->alpha = ALPHA_STRAIGHT;
        at += length + CHUNK_OVERHEAD_BYTES;
    }
    return OUTCOME_OK;
}

static _Noreturn void give_up(png_structp png, const char *message)
{
    const struct reader *reader = png_get_error_ptr(png);
    error_fail(reader->err, "the PNG cannot be decoded (%s)", message);
    png_longjmp(png, 1);
}

static void ignore_warning(png_structp png, const char *message)
{
    (void)png;
    (void)message;
}

static void *allocate(png_structp png, png_alloc_size_t size)
{
    struct reader *reader = png_get_mem_ptr(png);
    void *memory = malloc(size);
    reader->out_of_memory |= !memory;
    return memory;
}

static void read_bytes(png_structp png, png_bytep to, size_t size)
{
    struct reader *reader = png_get_io_ptr(png);
    if (size > reader->rest.size) give_up(png, "the file ends early");
    memcpy(to, reader->rest.data, size);
    reader->rest = (struct bytes){reader->rest.data + size, reader->rest.size - size};
}

static void read_rows(struct reader *reader, const struct image_header *header, uint8_t *samples)
{
    png_structp png = reader->png;
    png_set_read_fn(png, reader, read_bytes);
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, NULL, -1); /* Profiles, gamma and text. */
    png_read_info(png, reader->info);
    png_set_expand(png);
    png_set_swap(png); /* 16-bit samples become little-endian. */
    /* libpng passes over a tRNS chunk that is out of place. */
    if (header->alpha != ALPHA_NONE) png_set_add_alpha(png, 0xffff, PNG_FILLER_AFTER);
    png_set_gray_to_rgb(png);
    int passes = png_set_interlace_handling(png);
    png_read_update_info(png, reader->info);
    size_t stride = header_row_bytes(header);
    if (png_get_rowbytes(png, reader->info) != stride) give_up(png, "an unknown pixel layout");
    for (int pass = 0; pass < passes; pass++)
        for (size_t y = 0; y < header->height; y++) png_read_row(png, samples + y * stride, NULL);
}

static enum outcome try_rows(struct reader *reader, const struct image_header *header, uint8_t *samples)
{
    if (setjmp(png_jmpbuf(reader->png))) return reader->out_of_memory ? OUTCOME_FAILED : OUTCOME_DAMAGED;
    read_rows(reader, header, samples);
    return OUTCOME_OK;
}

static enum outcome decode(struct bytes file, const struct image_header *header, uint8_t *samples,
                           struct error *err)
{
    struct reader reader = {.rest = file, .err = err};
    reader.png = png_create_read_struct_2(PNG_LIBPNG_VER_STRING, &reader, give_up, ignore_warning, &reader,
                                          allocate, NULL);
    reader.info = reader.png ? png_create_info_struct(reader.png) : NULL;
    enum outcome outcome = reader.info ? try_rows(&reader, header, samples) : OUTCOME_FAILED;
    if (outcome == OUTCOME_FAILED) error_fail(err, "no memory to decode a PNG; free some");
    png_destroy_read_struct(&reader.png, &reader.info, NULL);
    return outcome;
}

const struct codec png_codec = {.name = "PNG", .measure = measure, .decode = decode};
