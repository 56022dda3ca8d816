/* mentions.h: whether a file that Belfry cannot read as a table is about the images all the same, as COCO's
 * JSON is, or a table with another machine's paths. */
#pragma once
#include "feeder/data/stock.h"

/* The first with the names of many images in class folders, or of folders inside those; else NULL. */
const char *find_file_about_images(const struct names *files, struct stock *stock);

/* The first CSV, TSV or JSON Lines file that has, with or without a header, as many rows as a split or the
 * whole data set has images; else NULL. */
const char *find_table_with_row_for_each(const struct names *files, size_t split_images, size_t all_images);
