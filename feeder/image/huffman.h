/* huffman.h: reads the Huffman codes of a JPEG that has one scan, in libjpeg's place.
 *
 * Most of a feeder's time goes here, since a crop needs every code before its last row. libjpeg branches on
 * each code's length and on whether it needs more bits, which a processor cannot predict. This reader has the
 * whole file in memory and needs neither branch. It gives libjpeg's own coefficients, and reads only what is
 * regular: what a damaged scan means is left to libjpeg. */
#pragma once
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

#include <jpeglib.h>

struct huffman_reader;

/* Call it before the first row is read or skipped, with a source that holds the whole file. `left` is the
 * first column, as jpeg_crop_scanline has set it. The reader is freed with `jpeg`. NULL for a JPEG that is
 * coded in another way. */
struct huffman_reader *huffman_reader_create(j_decompress_ptr jpeg, uint32_t left);

/* Reads the next MCU (the blocks of all components that cover one patch of the image) into zeroed blocks.
 * With NULL, or beside the crop, it only passes over the MCU. False if anything is irregular; the reader is
 * then of no further use. */
bool huffman_read_mcu(struct huffman_reader *reader, JBLOCKROW *blocks);
