#include <setjmp.h>
#include <stdio.h>

#include <jpeglib.h>

#include <jerror.h>
#include <jpegint.h>

#include "common/util.h"
#include "feeder/image/codec.h"
#include "feeder/image/huffman.h"

enum {
    /* Chroma is smoothed from its neighbours, so a crop's outermost columns differ from the whole image's. */
    MARGIN_PIXELS = 4,
    MAX_SCANS = 200, /* Each may cost a pass over the image, however few its bytes. */
    ROWS_PER_CALL = 16,
};

struct reader {
    struct jpeg_decompress_struct jpeg;
    struct jpeg_error_mgr errors;
    struct jpeg_progress_mgr progress;
    jmp_buf escape;
    bool end_marker_optional;
    struct huffman_reader *huffman;
    bool is_irregular; /* Then libjpeg reads the Huffman codes itself. */
    struct error *err;
};

static _Noreturn void give_up(j_common_ptr jpeg)
{
    struct reader *reader = jpeg->client_data;
    char text[JMSG_LENGTH_MAX];
    jpeg->err->format_message(jpeg, text);
    if (jpeg->err->msg_code == JERR_BAD_PRECISION)
        error_fail(reader->err, "%d-bit JPEG is not supported", jpeg->err->msg_parm.i[0]);
    else
        error_fail(reader->err, "the JPEG cannot be decoded (%s)", text);
    longjmp(reader->escape, 1);
}

/* libjpeg only warns where pixels are lost, and goes on with grey. Its other warnings are harmless. */
static void judge_warning(j_common_ptr jpeg, int level)
{
    const struct reader *reader = jpeg->client_data;
    int code = jpeg->err->msg_code;
    if (level < 0 && (code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE || code == JWRN_MUST_RESYNC ||
                      (code == JWRN_JPEG_EOF && !reader->end_marker_optional)))
        give_up(jpeg);
}

static void limit_scans(j_common_ptr jpeg)
{
    struct reader *reader = jpeg->client_data;
    if (reader->jpeg.input_scan_number <= MAX_SCANS) return;
    error_fail(reader->err, "the JPEG has more than %d scans", MAX_SCANS);
    longjmp(reader->escape, 1);
}

static void attach(struct reader *reader, struct bytes file)
{
    reader->jpeg.err = jpeg_std_error(&reader->errors);
    reader->errors.error_exit = give_up;
    reader->errors.emit_message = judge_warning;
    reader->jpeg.client_data = reader;
    jpeg_create_decompress(&reader->jpeg);
    reader->progress.progress_monitor = limit_scans;
    reader->jpeg.progress = &reader->progress;
    jpeg_mem_src(&reader->jpeg, file.data, file.size);
}

static enum outcome escaped(const struct reader *reader)
{
    return reader->errors.msg_code == JERR_OUT_OF_MEMORY ? OUTCOME_FAILED : OUTCOME_DAMAGED;
}

static enum outcome read_header(struct reader *reader, struct bytes file, struct image_header *header)
{
    if (setjmp(reader->escape)) return escaped(reader);
    attach(reader, file);
    jpeg_save_markers(&reader->jpeg, JPEG_APP0 + 1, 0xffff);
    jpeg_read_header(&reader->jpeg, TRUE);
    *header = (struct image_header){
        .width = reader->jpeg.image_width, .height = reader->jpeg.image_height, .orientation = 1};
    for (jpeg_saved_marker_ptr m = reader->jpeg.marker_list; m && header->orientation == 1; m = m->next)
        header->orientation = exif_orientation((struct bytes){m->data, m->data_length});
    return OUTCOME_OK;
}

static enum outcome measure(struct bytes file, struct image_header *header, struct error *err)
{
    struct reader reader = {.err = err};
    enum outcome outcome = read_header(&reader, file, header);
    jpeg_destroy_decompress(&reader.jpeg);
    return outcome;
}

/* Adobe's files store the inks inverted, so light is a plain product. */
static void cmyk_to_rgb(uint8_t *row, size_t width)
{
    for (size_t x = 0; x < width; x++) {
        unsigned white = row[4 * x + 3];
        for (size_t c = 0; c < IMAGE_CHANNELS; c++)
            row[IMAGE_CHANNELS * x + c] = (uint8_t)((row[4 * x + c] * white + 127) / 255);
    }
}

static void read_rows(struct jpeg_decompress_struct *jpeg, uint8_t *to, size_t stride, uint32_t count)
{
    for (uint32_t done = 0; done < count;) {
        JSAMPROW rows[ROWS_PER_CALL];
        uint32_t wanted = MIN_OF(count - done, ROWS_PER_CALL);
        for (uint32_t i = 0; i < wanted; i++) rows[i] = to + (done + i) * stride;
        uint32_t got = jpeg_read_scanlines(jpeg, rows, wanted);
        if (got == 0) ERREXIT(jpeg, JERR_INPUT_EOF);
        for (uint32_t i = 0; jpeg->out_color_space == JCS_CMYK && i < got; i++)
            cmyk_to_rgb(rows[i], jpeg->output_width);
        done += got;
    }
}

/* A file that was cut short should count as damaged wherever the crop lies. */
static void check_remaining_rows(struct jpeg_decompress_struct *jpeg, struct bytes file, uint8_t *spare_row)
{
    bool ends_well = big16(file.data + file.size - 2) == (0xff00 | JPEG_EOI);
    uint32_t remaining = jpeg->output_height - jpeg->output_scanline;
    if (ends_well || remaining == 0) return;
    if (remaining > 1) jpeg_skip_scanlines(jpeg, remaining - 1);
    read_rows(jpeg, spare_row, 0, 1);
}

/* When it scales, libjpeg-turbo 2.1.5 takes cropped chroma for narrower than it is. Where chroma is so sparse
 * that it must still be enlarged, as in 4:1:0, part of each row then comes from uninitialised memory. */
static bool can_crop_columns(const struct jpeg_decompress_struct *jpeg)
{
    return jpeg->scale_denom == 1 || (jpeg->max_h_samp_factor <= 2 && jpeg->max_v_samp_factor <= 2);
}

static boolean read_mcu(j_decompress_ptr jpeg, JBLOCKROW *blocks)
{
    struct reader *reader = jpeg->client_data;
    if (huffman_read_mcu(reader->huffman, blocks)) return TRUE;
    reader->is_irregular = true;
    longjmp(reader->escape, 1);
}

static enum outcome read_part(struct reader *reader, struct bytes file, uint32_t divisor, struct rect part,
                              struct scratch *scratch, struct pixels *pixels)
{
    struct jpeg_decompress_struct *jpeg = &reader->jpeg;
    attach(reader, file);
    jpeg_read_header(jpeg, TRUE);
    /* In one Huffman scan, missing data shows by itself. */
    reader->end_marker_optional = !jpeg->arith_code && !jpeg_has_multiple_scans(jpeg);
    if (jpeg->out_color_space != JCS_CMYK) jpeg->out_color_space = JCS_RGB;
    jpeg->scale_num = 1;
    jpeg->scale_denom = divisor;
    jpeg->do_block_smoothing = FALSE; /* It too would depend on the crop. */
    jpeg_start_decompress(jpeg);

    JDIMENSION left = 0, width = jpeg->output_width;
    if (can_crop_columns(jpeg)) {
        left = part.x - MIN_OF(part.x, MARGIN_PIXELS);
        width = MIN_OF(part.x + part.width + MARGIN_PIXELS, jpeg->output_width) - left;
        jpeg_crop_scanline(jpeg, &left, &width);
    }
    reader->huffman = reader->is_irregular ? NULL : huffman_reader_create(jpeg, left);
    if (reader->huffman) jpeg->entropy->decode_mcu = read_mcu;

    /* libjpeg's vector code may write to the end of a 32-byte block. */
    size_t stride = round_up((size_t)width * (size_t)jpeg->output_components, 32);
    uint8_t *rows = scratch_reserve(scratch, stride * (part.height + 1), reader->err);
    if (!rows) return OUTCOME_FAILED;

    if (part.y > 0) jpeg_skip_scanlines(jpeg, part.y);
    read_rows(jpeg, rows, stride, part.height);
    check_remaining_rows(jpeg, file, rows + stride * part.height);
    *pixels =
        (struct pixels){rows + (size_t)(part.x - left) * IMAGE_CHANNELS, stride, part.width, part.height};
    return OUTCOME_OK;
}

static enum outcome try_part(struct reader *reader, struct bytes file, uint32_t divisor,
                             const struct rect *part, struct scratch *scratch, struct pixels *pixels)
{
    if (setjmp(reader->escape)) return escaped(reader);
    return read_part(reader, file, divisor, *part, scratch, pixels);
}

static enum outcome decode_part(struct bytes file, uint32_t divisor, struct rect part,
                                struct scratch *scratch, struct pixels *pixels, struct error *err)
{
    struct reader reader = {.err = err};
    enum outcome outcome = try_part(&reader, file, divisor, &part, scratch, pixels);
    if (reader.is_irregular) {
        jpeg_destroy_decompress(&reader.jpeg);
        outcome = try_part(&reader, file, divisor, &part, scratch, pixels);
    }
    jpeg_destroy_decompress(&reader.jpeg);
    return outcome;
}

const struct codec jpeg_codec = {.name = "JPEG", .measure = measure, .decode_part = decode_part};
