/* files.h: single image files, for commands that need no data set. */
#pragma once
#include "feeder/data/names.h"
#include "vision/options/data.h"

/* Appends `path` itself if it is not a folder, else every image in and below it, in a fixed order. */
bool image_files_find(const char *path, struct names *files, struct error *err);

/* Evaluation's pixels, image_size * image_size * 3 of them, under resolved settings. From any thread. */
bool image_file_preprocess(const char *path, const struct data_settings *data, uint8_t *pixels,
                           struct error *err);
