/* noise_jpeg.h: JPEG files of random pixels, written by libjpeg. */
#pragma once
#include <stdio.h>
#include <stdlib.h>

#include <jpeglib.h>

#include "common/random.h"
#include "feeder/image/decode.h"

struct jpeg_form {
    unsigned width, height;
    int across, down; /* Samples of luma for each of chroma. */
    bool progressive, grey;
    bool own_tables;           /* Of Huffman codes, in place of the standard's. */
    int quality;               /* 0 for libjpeg's default. */
    unsigned restart_interval; /* In MCUs. */
};

/* The caller frees the bytes. */
static inline struct bytes noise_jpeg(struct jpeg_form form, uint64_t seed)
{
    struct jpeg_error_mgr errors;
    struct jpeg_compress_struct jpeg = {.err = jpeg_std_error(&errors)};
    const size_t row_bytes = (size_t)form.width * IMAGE_CHANNELS;
    unsigned char *file = NULL, *row = malloc(row_bytes);
    unsigned long size = 0;
    jpeg_create_compress(&jpeg);
    jpeg_mem_dest(&jpeg, &file, &size);
    jpeg.image_width = form.width;
    jpeg.image_height = form.height;
    jpeg.input_components = IMAGE_CHANNELS;
    jpeg.in_color_space = JCS_RGB;
    jpeg_set_defaults(&jpeg);
    if (form.grey) jpeg_set_colorspace(&jpeg, JCS_GRAYSCALE);
    if (form.quality) jpeg_set_quality(&jpeg, form.quality, TRUE);
    jpeg.optimize_coding = form.own_tables;
    jpeg.restart_interval = form.restart_interval;
    jpeg.comp_info[0].h_samp_factor = form.across;
    jpeg.comp_info[0].v_samp_factor = form.down;
    if (form.progressive) jpeg_simple_progression(&jpeg);
    jpeg_start_compress(&jpeg, TRUE);
    for (struct random random = {.key = seed}; jpeg.next_scanline < form.height;) {
        for (size_t i = 0; i < row_bytes; i++) row[i] = (uint8_t)random_bits(&random);
        jpeg_write_scanlines(&jpeg, &row, 1);
    }
    jpeg_finish_compress(&jpeg);
    jpeg_destroy_compress(&jpeg);
    free(row);
    return (struct bytes){file, size};
}
