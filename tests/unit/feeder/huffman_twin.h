/* huffman_twin.h: reads a JPEG's codes with Belfry's reader and with libjpeg's, side by side. */
#pragma once
#include <setjmp.h>
#include <string.h>

#include "feeder/bytes.h"
#include "feeder/image/huffman.h"

#include <jerror.h>
#include <jpegint.h>

enum twin_result {
    TWIN_NOT_FOR_US, /* libjpeg refuses the header, or the JPEG is coded in another way. */
    TWIN_SAME,
    TWIN_IRREGULAR, /* Belfry's reader gave up, and until then they agreed. */
    TWIN_DIFFERENT, /* Or Belfry's reader accepted what libjpeg complains of. */
};

struct twin {
    struct jpeg_decompress_struct jpeg;
    struct jpeg_error_mgr errors;
    jmp_buf escape;
    bool is_reading;
};

static inline void twin_escape(j_common_ptr jpeg)
{
    longjmp(((struct twin *)jpeg->client_data)->escape, 1);
}

/* A missing end marker loses no pixels. */
static inline void twin_warn(j_common_ptr jpeg, int level)
{
    const struct twin *twin = jpeg->client_data;
    if (level < 0 && twin->is_reading && jpeg->err->msg_code != JWRN_JPEG_EOF) twin_escape(jpeg);
}

static inline enum twin_result twin_read_scan(j_decompress_ptr jpeg, struct huffman_reader *reader)
{
    for (size_t mcu = 0; mcu < (size_t)jpeg->MCUs_per_row * jpeg->MCU_rows_in_scan; mcu++) {
        JBLOCK blocks[2][D_MAX_BLOCKS_IN_MCU] = {0};
        JBLOCKROW ours[D_MAX_BLOCKS_IN_MCU], theirs[D_MAX_BLOCKS_IN_MCU];
        for (int i = 0; i < D_MAX_BLOCKS_IN_MCU; i++) {
            ours[i] = &blocks[0][i];
            theirs[i] = &blocks[1][i];
        }
        const bool passes_over = mcu % 5 == 3;
        if (!huffman_read_mcu(reader, passes_over ? NULL : ours)) return TWIN_IRREGULAR;
        jpeg->entropy->decode_mcu(jpeg, passes_over ? NULL : theirs);
        if (memcmp(blocks[0], blocks[1], sizeof blocks[0]) != 0) return TWIN_DIFFERENT;
    }
    return TWIN_SAME;
}

static inline enum twin_result twin_try(struct twin *twin, struct bytes file)
{
    j_decompress_ptr jpeg = &twin->jpeg;
    if (setjmp(twin->escape)) return twin->is_reading ? TWIN_DIFFERENT : TWIN_NOT_FOR_US;
    jpeg_create_decompress(jpeg);
    jpeg_mem_src(jpeg, file.data, file.size);
    jpeg_read_header(jpeg, TRUE);
    /* Starting would read all of such a file. */
    if (jpeg_has_multiple_scans(jpeg)) return TWIN_NOT_FOR_US;
    jpeg_start_decompress(jpeg);
    struct huffman_reader *reader = huffman_reader_create(jpeg, 0);
    twin->is_reading = true;
    return reader ? twin_read_scan(jpeg, reader) : TWIN_NOT_FOR_US;
}

static inline enum twin_result twin_compare(struct bytes file)
{
    struct twin twin = {0};
    twin.jpeg.err = jpeg_std_error(&twin.errors);
    twin.jpeg.client_data = &twin;
    twin.errors.error_exit = twin_escape;
    twin.errors.emit_message = twin_warn;
    const enum twin_result result = twin_try(&twin, file);
    jpeg_destroy_decompress(&twin.jpeg);
    return result;
}
