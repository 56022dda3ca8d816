/* HEIC, and those AVIF files that avif.c hands over, through libheif.
 *
 * The format states its own cropping, rotation and mirroring, and libheif always applies them. An EXIF tag in
 * the file only repeats them, and must not turn the image a second time. */
#include <libheif/heif.h>
#include <malloc.h>
#include <pthread.h>
#include <string.h>

#include "common/optional_library.h"
#include "common/util.h"
#include "feeder/image/codec.h"

#define FUNCTIONS(X)                                                                                         \
    X(heif_init)                                                                                             \
    X(heif_have_decoder_for_format)                                                                          \
    X(heif_context_alloc)                                                                                    \
    X(heif_context_set_maximum_image_size_limit)                                                             \
    X(heif_context_free)                                                                                     \
    X(heif_context_set_max_decoding_threads)                                                                 \
    X(heif_context_read_from_memory_without_copy)                                                            \
    X(heif_context_get_primary_image_handle)                                                                 \
    X(heif_image_handle_release)                                                                             \
    X(heif_image_handle_get_width)                                                                           \
    X(heif_image_handle_get_height)                                                                          \
    X(heif_image_handle_has_alpha_channel)                                                                   \
    X(heif_image_handle_is_premultiplied_alpha)                                                              \
    X(heif_decode_image)                                                                                     \
    X(heif_image_release)                                                                                    \
    X(heif_image_get_width)                                                                                  \
    X(heif_image_get_height)                                                                                 \
    X(heif_image_get_plane_readonly)

enum { LIBRARY_SIDE_LIMIT = 32768 }; /* libheif's own, if none is set. */

static struct {
    FUNCTIONS(LIBRARY_MEMBER)
    bool loaded;
} library;

struct reader {
    struct heif_context *context;
    struct heif_image_handle *handle;
    struct heif_image *image;
};

static void load_library(void)
{
    static const struct library_function functions[] = {FUNCTIONS(LIBRARY_ROW)};
    library.loaded = optional_library_load("libheif.so.1", functions, COUNT_OF(functions)) &&
                     library.heif_init(NULL).code == heif_error_Ok;
    /* Its HEVC decoder skips a damaged part of an image without an error, and leaves whatever that memory
     * held. This makes malloc clear all memory from now on, so that such an image is the same on every
     * feeder. */
    if (library.loaded) mallopt(M_PERTURB, 0xff);
}

/* The first box lists the brands that the file conforms to. */
bool heif_is_avif(struct bytes file)
{
    size_t box_bytes = MIN_OF(big32(file.data), file.size);
    return memmem(file.data, box_bytes, "avif", 4) || memmem(file.data, box_bytes, "avis", 4);
}

static const char *format_of(struct bytes file)
{
    return heif_is_avif(file) ? "AVIF" : "HEIC";
}

static enum outcome require_decoder(struct bytes file, struct error *err)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, load_library);
    if (!library.loaded)
        return outcome_failed(err, "this %s needs libheif 1.15 or later; install the package libheif1",
                              format_of(file));
    bool avif = heif_is_avif(file);
    if (library.heif_have_decoder_for_format(avif ? heif_compression_AV1 : heif_compression_HEVC))
        return OUTCOME_OK;
    return outcome_failed(err, "this host's libheif has no %s decoder; install the package libheif-plugin-%s",
                          format_of(file), avif ? "dav1d" : "libde265");
}

static enum outcome judge(struct heif_error result, struct bytes file, struct error *err)
{
    if (result.code == heif_error_Ok) return OUTCOME_OK;
    if (result.code == heif_error_Memory_allocation_error &&
        result.subcode != heif_suberror_Security_limit_exceeded)
        return outcome_failed(err, "no memory to decode the %s; free some", format_of(file));
    return outcome_damaged(err, "the %s cannot be decoded (%.*s)", format_of(file),
                           (int)strcspn(result.message, "\n"), result.message);
}

static enum outcome open_reader(struct reader *reader, struct bytes file, struct error *err)
{
    *reader = (struct reader){0};
    enum outcome outcome = require_decoder(file, err);
    if (outcome != OUTCOME_OK) return outcome;
    reader->context = library.heif_context_alloc();
    /* The feeder has threads of its own. */
    library.heif_context_set_max_decoding_threads(reader->context, 0);
    struct heif_error result =
        library.heif_context_read_from_memory_without_copy(reader->context, file.data, file.size, NULL);
    if (result.code == heif_error_Ok)
        result = library.heif_context_get_primary_image_handle(reader->context, &reader->handle);
    return judge(result, file, err);
}

static void close_reader(struct reader *reader)
{
    if (reader->image) library.heif_image_release(reader->image);
    if (reader->handle) library.heif_image_handle_release(reader->handle);
    if (reader->context) library.heif_context_free(reader->context);
}

static enum outcome measure(struct bytes file, struct image_header *header, struct error *err)
{
    struct reader reader;
    enum outcome outcome = open_reader(&reader, file, err);
    if (outcome == OUTCOME_OK) {
        *header =
            (struct image_header){.width = (uint32_t)library.heif_image_handle_get_width(reader.handle),
                                  .height = (uint32_t)library.heif_image_handle_get_height(reader.handle),
                                  .orientation = 1};
        if (library.heif_image_handle_has_alpha_channel(reader.handle))
            header->alpha = library.heif_image_handle_is_premultiplied_alpha(reader.handle)
                                ? ALPHA_PREMULTIPLIED
                                : ALPHA_STRAIGHT;
    }
    close_reader(&reader);
    return outcome;
}

static enum outcome copy_rows(const struct heif_image *image, const struct image_header *header,
                              uint8_t *samples, struct error *err)
{
    int stride = 0;
    const uint8_t *rows = library.heif_image_get_plane_readonly(image, heif_channel_interleaved, &stride);
    size_t row_bytes = header_row_bytes(header);
    if (!rows || (size_t)stride < row_bytes ||
        library.heif_image_get_width(image, heif_channel_interleaved) != (int)header->width ||
        library.heif_image_get_height(image, heif_channel_interleaved) != (int)header->height)
        return outcome_damaged(err, "the image does not have the %u x %u pixels that its header states",
                               header->width, header->height);
    for (size_t y = 0; y < header->height; y++)
        memcpy(samples + y * row_bytes, rows + y * (size_t)stride, row_bytes);
    return OUTCOME_OK;
}

static enum outcome decode(struct bytes file, const struct image_header *header, uint8_t *samples,
                           struct error *err)
{
    struct reader reader;
    enum outcome outcome = open_reader(&reader, file, err);
    /* A grid of tiles has a size of its own, which must not be far above the one that --max-pixels has
     * judged. */
    int side_limit = 2 * (int)MAX_OF(MAX_OF(header->width, header->height), USUAL_TILE_SIDE);
    if (outcome == OUTCOME_OK)
        library.heif_context_set_maximum_image_size_limit(reader.context,
                                                          MIN_OF(side_limit, LIBRARY_SIDE_LIMIT));
    enum heif_chroma layout =
        header->alpha == ALPHA_NONE ? heif_chroma_interleaved_RGB : heif_chroma_interleaved_RGBA;
    if (outcome == OUTCOME_OK)
        outcome =
            judge(library.heif_decode_image(reader.handle, &reader.image, heif_colorspace_RGB, layout, NULL),
                  file, err);
    if (outcome == OUTCOME_OK) outcome = copy_rows(reader.image, header, samples, err);
    close_reader(&reader);
    return outcome;
}

const struct codec heif_codec = {.name = "HEIC", .extra = true, .measure = measure, .decode = decode};
