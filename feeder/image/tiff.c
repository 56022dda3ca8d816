/* The first page of a TIFF, through libtiff.
 *
 * Grey and RGB pages of 8 or 16 bits are copied from their strips or tiles, which keeps all their bits. The
 * rest (palettes, single bits, CMYK, YCbCr) go through libtiff's conversion to 8-bit RGBA. */
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <tiffio.h>

#include "common/util.h"
#include "feeder/image/codec.h"

enum {
    MAX_ALLOCATION_BYTES = 1 << 30,
    MESSAGE_BYTES = 1024, /* As TIFFRGBAImageOK demands. */
};

struct reader {
    TIFF *tiff;
    struct bytes file;
    uint64_t position;
    char problem[MESSAGE_BYTES];
    bool out_of_memory;

    struct image_header header;
    uint16_t bits, samples, colors, photometric, planar;
    uint32_t block_width, block_height; /* A block is a tile or a strip. */
    bool copied;                        /* Rather than converted by libtiff. */
};

static tmsize_t read_bytes(thandle_t handle, void *to, tmsize_t wanted)
{
    struct reader *reader = handle;
    if (reader->position >= reader->file.size) return 0;
    size_t size = MIN_OF((size_t)wanted, reader->file.size - reader->position);
    memcpy(to, reader->file.data + reader->position, size);
    reader->position += size;
    return (tmsize_t)size;
}

static tmsize_t write_nothing(thandle_t handle, void *from, tmsize_t size)
{
    (void)handle, (void)from, (void)size;
    return -1;
}

static toff_t seek(thandle_t handle, toff_t offset, int whence)
{
    struct reader *reader = handle;
    toff_t start = whence == SEEK_SET ? 0 : whence == SEEK_CUR ? reader->position : reader->file.size;
    reader->position = start + offset;
    return reader->position;
}

static int close_nothing(thandle_t handle)
{
    (void)handle;
    return 0;
}

static toff_t file_size(thandle_t handle)
{
    return ((const struct reader *)handle)->file.size;
}

/* Lets libtiff read the bytes where they are. It does not write to them. */
static int map(thandle_t handle, void **base, toff_t *size)
{
    const struct reader *reader = handle;
    *base = (void *)reader->file.data;
    *size = reader->file.size;
    return 1;
}

/* Warnings come with no reader. */
__attribute__((format(printf, 4, 0))) static int note_problem(TIFF *tiff, void *context, const char *module,
                                                              const char *format, va_list arguments)
{
    (void)tiff, (void)module;
    struct reader *reader = context;
    if (!reader) return 1;
    reader->out_of_memory |= errno == ENOMEM;
    vsnprintf(reader->problem, sizeof reader->problem, format, arguments);
    return 1;
}

static enum outcome failure(struct reader *reader, struct error *err)
{
    if (reader->out_of_memory) return outcome_failed(err, "no memory to decode a TIFF; free some");
    reader->problem[strcspn(reader->problem, "\n")] = '\0';
    return outcome_damaged(err, "the TIFF cannot be decoded (%.200s)", reader->problem);
}

static uint16_t short_field(TIFF *tiff, uint32_t tag, uint16_t if_absent)
{
    TIFFGetField(tiff, tag, &if_absent);
    return if_absent;
}

static uint32_t long_field(TIFF *tiff, uint32_t tag, uint32_t if_absent)
{
    TIFFGetField(tiff, tag, &if_absent);
    return if_absent;
}

static enum alpha alpha_of(const struct reader *reader)
{
    if (!reader->copied) return ALPHA_PREMULTIPLIED;
    uint16_t count = 0, *kinds = NULL;
    TIFFGetField(reader->tiff, TIFFTAG_EXTRASAMPLES, &count, &kinds);
    if (reader->samples <= reader->colors || count == 0) return ALPHA_NONE;
    if (kinds[0] == EXTRASAMPLE_ASSOCALPHA) return ALPHA_PREMULTIPLIED;
    return kinds[0] == EXTRASAMPLE_UNASSALPHA ? ALPHA_STRAIGHT : ALPHA_NONE;
}

static void read_fields(struct reader *reader)
{
    TIFF *tiff = reader->tiff;
    reader->bits = short_field(tiff, TIFFTAG_BITSPERSAMPLE, 1);
    reader->samples = short_field(tiff, TIFFTAG_SAMPLESPERPIXEL, 1);
    reader->planar = short_field(tiff, TIFFTAG_PLANARCONFIG, PLANARCONFIG_CONTIG);
    reader->photometric = short_field(tiff, TIFFTAG_PHOTOMETRIC,
                                      reader->samples < 3 ? PHOTOMETRIC_MINISBLACK : PHOTOMETRIC_RGB);
    bool grey = reader->photometric <= PHOTOMETRIC_MINISBLACK;
    reader->colors = grey ? 1 : IMAGE_CHANNELS;
    reader->copied = (grey || reader->photometric == PHOTOMETRIC_RGB) &&
                     (reader->bits == 8 || reader->bits == 16) && reader->samples >= reader->colors;

    struct image_header *header = &reader->header;
    header->width = long_field(tiff, TIFFTAG_IMAGEWIDTH, 0);
    header->height = long_field(tiff, TIFFTAG_IMAGELENGTH, 0);
    header->orientation = short_field(tiff, TIFFTAG_ORIENTATION, 1); /* libtiff admits only 1 to 8. */
    header->alpha = alpha_of(reader);
    header->deep = reader->copied && reader->bits == 16;
    header->negative = reader->copied && reader->photometric == PHOTOMETRIC_MINISWHITE;
    uint32_t strip_rows = MIN_OF(long_field(tiff, TIFFTAG_ROWSPERSTRIP, UINT32_MAX), header->height);
    reader->block_width = TIFFIsTiled(tiff) ? long_field(tiff, TIFFTAG_TILEWIDTH, 0) : header->width;
    reader->block_height = TIFFIsTiled(tiff) ? long_field(tiff, TIFFTAG_TILELENGTH, 0) : strip_rows;
}

static enum outcome check_fields(struct reader *reader, struct error *err)
{
    TIFF *tiff = reader->tiff;
    if (long_field(tiff, TIFFTAG_SUBFILETYPE, 0) & FILETYPE_REDUCEDIMAGE)
        return outcome_damaged(err, "the TIFF begins with a thumbnail, as a camera's raw file does");
    uint16_t format = short_field(tiff, TIFFTAG_SAMPLEFORMAT, SAMPLEFORMAT_UINT);
    if (format != SAMPLEFORMAT_UINT && format != SAMPLEFORMAT_VOID)
        return outcome_damaged(err, "TIFF with signed or floating-point samples is not supported");
    if (reader->samples > reader->colors + 1 + (reader->photometric == PHOTOMETRIC_SEPARATED))
        return outcome_damaged(err, "the TIFF has %u bands, and does not mark them as colours and alpha",
                               reader->samples);
    uint64_t block = (uint64_t)reader->block_width * reader->block_height;
    uint64_t pixels = (uint64_t)reader->header.width * reader->header.height;
    if (block == 0 || (block > USUAL_TILE_PIXELS && block / 4 > pixels) ||
        long_field(tiff, TIFFTAG_TILEDEPTH, 1) != 1)
        return outcome_damaged(err, "the TIFF's tiles do not suit its size");

    uint16_t compression = short_field(tiff, TIFFTAG_COMPRESSION, COMPRESSION_NONE);
    const TIFFCodec *scheme = TIFFFindCODEC(compression);
    if (!scheme) return outcome_damaged(err, "TIFF with compression %u is not supported", compression);
    /* Another feeder's libtiff may have it, so the image must not be replaced. */
    if (!TIFFIsCODECConfigured(compression))
        return outcome_failed(
            err, "this host's libtiff cannot decode %s; install Debian's or Ubuntu's libtiff6", scheme->name);
    return reader->copied || TIFFRGBAImageOK(tiff, reader->problem) ? OUTCOME_OK : failure(reader, err);
}

/* The caller closes reader->tiff, if there is one. */
static enum outcome open_page(struct reader *reader, struct bytes file, struct error *err)
{
    *reader = (struct reader){.file = file, .problem = "it is cut short or corrupt"};
    TIFFOpenOptions *options = TIFFOpenOptionsAlloc();
    reader->out_of_memory = !options;
    if (!options) return failure(reader, err);
    TIFFOpenOptionsSetMaxSingleMemAlloc(options, MAX_ALLOCATION_BYTES);
    TIFFOpenOptionsSetErrorHandlerExtR(options, note_problem, reader);
    TIFFOpenOptionsSetWarningHandlerExtR(options, note_problem, NULL);
    errno = 0;
    reader->tiff = TIFFClientOpenExt("TIFF", "r", reader, read_bytes, write_nothing, seek, close_nothing,
                                     file_size, map, NULL, options);
    TIFFOpenOptionsFree(options);
    if (!reader->tiff) return failure(reader, err);
    read_fields(reader);
    return check_fields(reader, err);
}

static enum outcome measure(struct bytes file, struct image_header *header, struct error *err)
{
    struct reader reader;
    enum outcome outcome = open_page(&reader, file, err);
    *header = reader.header;
    if (reader.tiff) TIFFClose(reader.tiff);
    return outcome;
}

static size_t block_pixel_bytes(const struct reader *reader)
{
    return (size_t)(reader->planar == PLANARCONFIG_SEPARATE ? 1 : reader->samples) * (reader->bits / 8);
}

/* Copies one channel of the block at `place`. Its first sample is at `from`, and the image's at `to`. */
static void copy_channel(const struct reader *reader, struct rect place, const uint8_t *from, uint8_t *to)
{
    const struct image_header *header = &reader->header;
    size_t from_step = block_pixel_bytes(reader), to_step = header_row_bytes(header) / header->width;
    size_t last_byte = header->deep;
    for (size_t y = 0; y < place.height; y++) {
        const uint8_t *sample = from + y * reader->block_width * from_step;
        uint8_t *target = to + ((place.y + y) * header->width + place.x) * to_step;
        for (size_t x = 0; x < place.width; x++, sample += from_step, target += to_step) {
            target[0] = sample[0];
            target[last_byte] = sample[last_byte];
        }
    }
}

static bool copy_block(const struct reader *reader, struct rect place, uint8_t *block, size_t block_bytes,
                       uint8_t *samples)
{
    TIFF *tiff = reader->tiff;
    bool separate = reader->planar == PLANARCONFIG_SEPARATE;
    size_t sample_bytes = reader->bits / 8;
    int loaded_plane = -1;
    for (size_t channel = 0; channel < header_channels(&reader->header); channel++) {
        /* Grey fills all three colours. Alpha follows the colours. */
        size_t source = channel == IMAGE_CHANNELS ? reader->colors : channel % reader->colors;
        uint16_t plane = separate ? (uint16_t)source : 0;
        if (plane != loaded_plane &&
            (TIFFIsTiled(tiff) ? TIFFReadEncodedTile(tiff, TIFFComputeTile(tiff, place.x, place.y, 0, plane),
                                                     block, (tmsize_t)block_bytes)
                               : TIFFReadEncodedStrip(tiff, TIFFComputeStrip(tiff, place.y, plane), block,
                                                      (tmsize_t)block_bytes)) < 0)
            return false;
        loaded_plane = plane;
        copy_channel(reader, place, block + (separate ? 0 : source * sample_bytes),
                     samples + channel * sample_bytes);
    }
    return true;
}

static bool copy_page(struct reader *reader, uint8_t *samples)
{
    uint32_t width = reader->header.width, height = reader->header.height;
    size_t block_bytes = (size_t)reader->block_width * reader->block_height * block_pixel_bytes(reader);
    uint8_t *block = calloc(1, block_bytes); /* Zeroed, since a damaged block may fill only a part. */
    reader->out_of_memory |= !block;
    bool ok = block != NULL;
    for (uint64_t y = 0; ok && y < height; y += reader->block_height)
        for (uint64_t x = 0; ok && x < width; x += reader->block_width) {
            struct rect place = {(uint32_t)x, (uint32_t)y, (uint32_t)MIN_OF(reader->block_width, width - x),
                                 (uint32_t)MIN_OF(reader->block_height, height - y)};
            ok = copy_block(reader, place, block, block_bytes, samples);
        }
    free(block);
    return ok;
}

/* libtiff's words have red in their lowest byte, so on a little-endian host they are RGBA. */
static bool convert_page(struct reader *reader, uint8_t *samples)
{
    const struct image_header *header = &reader->header;
    memset(samples, 0, header_row_bytes(header) * header->height);
    /* Asking for the stored orientation keeps libtiff from turning the image. */
    return TIFFReadRGBAImageOriented(reader->tiff, header->width, header->height, (void *)samples,
                                     header->orientation, true);
}

static enum outcome decode(struct bytes file, const struct image_header *header, uint8_t *samples,
                           struct error *err)
{
    (void)header;
    struct reader reader;
    enum outcome outcome = open_page(&reader, file, err);
    if (outcome == OUTCOME_OK && !(reader.copied ? copy_page : convert_page)(&reader, samples))
        outcome = failure(&reader, err);
    if (reader.tiff) TIFFClose(reader.tiff);
    return outcome;
}

const struct codec tiff_codec = {.name = "TIFF", .extra = true, .measure = measure, .decode = decode};
