/* layout.h: what a path holds, and where its splits lie. docs/data.md states the rules. */
#pragma once
#include "feeder/data/samples.h"

enum format {
    FORMAT_NONE,
    FORMAT_CLASS_FOLDERS,
    FORMAT_FLAT_FOLDER,
    FORMAT_LIST,
    FORMAT_TFRECORD,
    FORMAT_TAR,
    FORMAT_IDX,
    FORMAT_CIFAR,
    FORMAT_COUNT,
};

struct location {
    enum format format;
    struct names paths;
    enum split_hint hint;
};

/* `main` is the training split, or all that there is. A zeroed one is empty. */
struct layout {
    struct location main, val;
    bool prefers_test; /* To a validation split, where there are both. */
};

/* Fills a zeroed layout. Call layout_free whether or not this succeeds. With `flat`,
 * a label file was given for the folder. */
bool layout_find(struct layout *layout, const char *path, bool flat, struct error *err);
void layout_free(struct layout *layout);
