/* The first frame of a GIF, through giflib. What the frame does not cover is transparent, as in a browser. */
#include <gif_lib.h>
#include <string.h>

#include "common/util.h"
#include "feeder/image/codec.h"

enum { RGBA_BYTES = 4, PALETTE_COLORS = 256, INDICES_PER_CALL = 1024 };

struct reader {
    GifFileType *gif;
    struct bytes rest;
    int open_error;
    int transparent_index;
};

static int read_bytes(GifFileType *gif, GifByteType *to, int wanted)
{
    struct reader *reader = gif->UserData;
    size_t size = MIN_OF((size_t)wanted, reader->rest.size);
    memcpy(to, reader->rest.data, size);
    reader->rest = (struct bytes){reader->rest.data + size, reader->rest.size - size};
    return (int)size;
}

static bool read_extension(struct reader *reader)
{
    int code = 0;
    GifByteType *block = NULL; /* Its length, then its bytes. */
    if (!DGifGetExtension(reader->gif, &code, &block)) return false;
    GraphicsControlBlock control;
    if (block && code == GRAPHICS_EXT_FUNC_CODE && DGifExtensionToGCB(block[0], block + 1, &control))
        reader->transparent_index = control.TransparentColor;
    while (block)
        if (!DGifGetExtensionNext(reader->gif, &block)) return false;
    return true;
}

static bool open_first_frame(struct reader *reader, struct bytes file)
{
    *reader = (struct reader){.rest = file, .transparent_index = NO_TRANSPARENT_COLOR};
    reader->gif = DGifOpen(reader, read_bytes, &reader->open_error);
    GifRecordType type = UNDEFINED_RECORD_TYPE;
    while (reader->gif && DGifGetRecordType(reader->gif, &type) && type != TERMINATE_RECORD_TYPE) {
        if (type == IMAGE_DESC_RECORD_TYPE) return DGifGetImageDesc(reader->gif);
        if (!read_extension(reader)) break;
    }
    return false;
}

static enum outcome close_reader(struct reader *reader, bool succeeded, struct error *err)
{
    int code = reader->gif ? reader->gif->Error : reader->open_error;
    if (reader->gif) DGifCloseFile(reader->gif, NULL);
    if (succeeded) return OUTCOME_OK;
    if (code != D_GIF_ERR_NOT_ENOUGH_MEM) return outcome_damaged(err, "the GIF is cut short or corrupt");
    return outcome_failed(err, "no memory to decode a GIF; free some");
}

static enum outcome measure(struct bytes file, struct image_header *header, struct error *err)
{
    struct reader reader;
    bool opened = open_first_frame(&reader, file);
    if (opened) {
        const GifImageDesc *frame = &reader.gif->Image;
        *header =
            (struct image_header){.width = (uint32_t)MAX_OF(reader.gif->SWidth, frame->Left + frame->Width),
                                  .height = (uint32_t)MAX_OF(reader.gif->SHeight, frame->Top + frame->Height),
                                  .orientation = 1,
                                  .alpha = ALPHA_STRAIGHT};
    }
    return close_reader(&reader, opened, err);
}

/* A file without colours is grey: Pillow writes such files. */
static void read_palette(const struct reader *reader, uint8_t palette[PALETTE_COLORS][RGBA_BYTES])
{
    const GifFileType *gif = reader->gif;
    const ColorMapObject *map = gif->Image.ColorMap ? gif->Image.ColorMap : gif->SColorMap;
    for (int i = 0; i < PALETTE_COLORS; i++) {
        uint8_t grey = map ? 0 : (uint8_t)i, alpha = i == reader->transparent_index ? 0 : 255;
        GifColorType color = map && i < map->ColorCount ? map->Colors[i] : (GifColorType){grey, grey, grey};
        memcpy(palette[i], (uint8_t[]){color.Red, color.Green, color.Blue, alpha}, RGBA_BYTES);
    }
}

static bool read_row(GifFileType *gif, uint8_t palette[PALETTE_COLORS][RGBA_BYTES], uint8_t *to)
{
    for (int left = gif->Image.Width; left > 0; left -= INDICES_PER_CALL) {
        GifPixelType indices[INDICES_PER_CALL];
        int count = MIN_OF(left, INDICES_PER_CALL);
        if (!DGifGetLine(gif, indices, count)) return false;
        for (int i = 0; i < count; i++, to += RGBA_BYTES) memcpy(to, palette[indices[i]], RGBA_BYTES);
    }
    return true;
}

static bool read_frame(const struct reader *reader, const struct image_header *header, uint8_t *rgba)
{
    /* An interlaced frame has the first four passes over its rows, and a plain one the last. */
    static const struct {
        int first, step;
    } passes[] = {{0, 8}, {4, 8}, {2, 4}, {1, 2}, {0, 1}};
    const GifImageDesc *frame = &reader->gif->Image;
    uint8_t palette[PALETTE_COLORS][RGBA_BYTES];
    read_palette(reader, palette);
    size_t stride = header_row_bytes(header);
    memset(rgba, 0, stride * header->height);
    uint8_t *corner = rgba + (size_t)frame->Top * stride + (size_t)frame->Left * RGBA_BYTES;
    for (int pass = frame->Interlace ? 0 : 4; pass < (frame->Interlace ? 4 : 5); pass++)
        for (int y = passes[pass].first; y < frame->Height; y += passes[pass].step)
            if (!read_row(reader->gif, palette, corner + (size_t)y * stride)) return false;
    return true;
}

static enum outcome decode(struct bytes file, const struct image_header *header, uint8_t *samples,
                           struct error *err)
{
    struct reader reader;
    bool read = open_first_frame(&reader, file) && read_frame(&reader, header, samples);
    return close_reader(&reader, read, err);
}

const struct codec gif_codec = {.name = "GIF", .extra = true, .measure = measure, .decode = decode};
