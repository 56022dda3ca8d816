/* dump.h: the activations that --dump names, gathered for every image and written as one .npz file. */
#pragma once
#include "vision/model/model.h"

enum { MAX_DUMPS = 256 };

struct dump {
    const struct model *model;
    size_t count, rows;
    char list[OPTION_TEXT_BYTES];
    const char *names[MAX_DUMPS];
    int layers[MAX_DUMPS];
    float *values[MAX_DUMPS];
};

/* Starts from a zeroed dump, and takes room for `images` rows. */
bool dump_open(struct dump *dump, const struct model *model, const char *names, size_t images,
               struct error *err);
void dump_close(struct dump *dump);

/* Adds a row from one image of a slice. `taps` are the outputs of dump->layers. */
void dump_add(struct dump *dump, float *const *taps, size_t image);
/* Finds out before the work whether `path` can be written. A dump there may yet prove equal to this one. */
bool dump_check_path(const char *path, bool overwrite, struct error *err);
/* `files` names each row. */
bool dump_write(const struct dump *dump, const char *path, bool overwrite, char *const *files,
                struct error *err);
