#include <string.h>
#include <webp/decode.h>

#include "feeder/image/codec.h"

enum { RIFF_HEAD_BYTES = 12, CHUNK_HEAD_BYTES = 8 };

static int find_orientation(struct bytes file)
{
    for (size_t at = RIFF_HEAD_BYTES; at + CHUNK_HEAD_BYTES <= file.size;) {
        size_t length = little32(file.data + at + 4);
        if (length > file.size - at - CHUNK_HEAD_BYTES) break;
        if (memcmp(file.data + at, "EXIF", 4) == 0)
            return exif_orientation((struct bytes){file.data + at + CHUNK_HEAD_BYTES, length});
        at += CHUNK_HEAD_BYTES + length + length % 2;
    }
    return 1;
}

static enum outcome measure(struct bytes file, struct image_header *header, struct error *err)
{
    WebPBitstreamFeatures features;
    if (WebPGetFeatures(file.data, file.size, &features) != VP8_STATUS_OK)
        return outcome_damaged(err, "the WebP's header cannot be decoded");
    if (features.has_animation) return outcome_damaged(err, "animated WebP is not supported");
    *header = (struct image_header){.width = (uint32_t)features.width,
                                    .height = (uint32_t)features.height,
                                    .orientation = find_orientation(file),
                                    .alpha = features.has_alpha ? ALPHA_STRAIGHT : ALPHA_NONE};
    return OUTCOME_OK;
}

static enum outcome decode(struct bytes file, const struct image_header *header, uint8_t *samples,
                           struct error *err)
{
    WebPDecoderConfig config;
    VP8StatusCode status = VP8_STATUS_OUT_OF_MEMORY;
    if (WebPInitDecoderConfig(&config)) {
        size_t stride = header_row_bytes(header);
        config.output.colorspace = header->alpha == ALPHA_NONE ? MODE_RGB : MODE_RGBA;
        config.output.is_external_memory = 1;
        config.output.u.RGBA.rgba = samples;
        config.output.u.RGBA.stride = (int)stride;
        config.output.u.RGBA.size = stride * header->height;
        status = WebPDecode(file.data, file.size, &config);
    }
    if (status == VP8_STATUS_OK) return OUTCOME_OK;
    if (status != VP8_STATUS_OUT_OF_MEMORY) return outcome_damaged(err, "the WebP is cut short or corrupt");
    return outcome_failed(err, "no memory to decode a WebP; free some");
}

const struct codec webp_codec = {.name = "WebP", .measure = measure, .decode = decode};
