/* mentions.h: whether a file that Belfry cannot read as a table is about the images all the same, as COCO's
 * JSON is, or a table with another machine's paths. */
#pragma once
#include "feeder/data/stock.h"

/* The first with the names of many images in class folders, or of folders inside those; else NULL. */
const char *find_file_about_images(const struct names *files, struct stock *stock);
