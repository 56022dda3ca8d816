/* samples.h: the index of one split: where each image's bytes lie, and the label that came with it.
 * Every format's reader fills one. A zeroed one is empty. */
#pragma once
#include "feeder/data/string_map.h"
#include "feeder/data/words.h"
#include "feeder/scratch.h"

enum { MAX_SAMPLE_BYTES = 1 << 30, MAX_SAMPLES = INT32_MAX, NO_NUMBER = -1, NO_LABEL = -1 };

enum source_kind {
    SOURCE_FOLDER,   /* A sample is a file, named from here. */
    SOURCE_TAR,      /* A sample is a range of bytes. */
    SOURCE_TFRECORD, /* A sample is a record, with its framing. */
    SOURCE_ARRAY,    /* A sample is plain pixels. */
};

struct data_source {
    enum source_kind kind;
    char *path;
    uint8_t *memory; /* The contents of an array or a gzipped file, with slack; else NULL. */
    size_t memory_bytes;
    uint32_t width, height, channels; /* Of an array. */
    bool planar;
};

struct sample {
    uint64_t offset;
    uint32_t size, source;
    uint32_t name; /* A place in the set's text. */
    /* An index into the set's labels; after classes_assign, the class. Or NO_LABEL. With several labels for
     * each image, see class_lists.h. */
    int32_t label;
};

/* One of the several labels that a table gives an image. */
struct mark {
    uint32_t sample;
    int32_t label; /* As a sample's. */
};

/* As the data states it: a name, a number or both. */
struct label {
    char *name;     /* Or NULL. */
    int64_t number; /* Or NO_NUMBER. */
    char *origin;   /* Where it first appears, for messages. */
    size_t samples;
    /* If it stands in a lone column of 0 and 1: that column's heading, which may be a class's name. */
    char *question;
    bool says_yes;
};

struct sample_set {
    struct sample *samples;
    struct data_source *sources;
    struct label *labels;
    char *text;
    size_t count, source_count, label_count, text_bytes;
    size_t capacity, source_capacity, label_capacity, text_capacity;
    size_t set_aside; /* Records whose own field puts them in a validation or test split. */
    struct string_map label_places;
    struct names class_names; /* What a file beside the data calls the numbers. */
    struct names tables;      /* The files that gave the paths, the labels and those names. */
    bool usually_from_one;    /* The format's custom is to number classes from 1. */
    bool zero_based;          /* classes_assign found that this set departs from that custom. */
    bool ignores_labels;      /* Set before indexing: readers then give every valid sample label 0. */
    bool trusts_labels;       /* --layout likeliest: as in 0.1.0, no label is taken for a typo or a list. */
    bool lacks_labels;        /* Indexing failed because the very first record has no label. */
    const char *format;

    /* Indexing sets this if a table has several labels for an image. If it is set before, they are expected.
     */
    bool several_labels;
    struct string_map known_classes; /* Set before indexing, if any are known; see several_labels.h. */
    struct mark *marks;              /* Until class_lists_make. */
    size_t mark_count, mark_capacity;
    int32_t *list_items; /* From then on: every sample's classes, one sample after another... */
    size_t *list_starts; /* ...and where each sample's begin, with the end of the last. */
};

/* Samples that are added belong to the newest source. The result is valid until the next one. */
struct data_source *samples_add_source(struct sample_set *set, enum source_kind kind, const char *path,
                                       struct error *err);

/* Finds or adds a label. `file` and `line`, which may be 0, say where it stands. */
bool samples_add_label(struct sample_set *set, const char *name, int64_t number, const char *file,
                       size_t line, int32_t *label, struct error *err);

/* The same for a label that is one piece of text: a number if it looks like one, else a name. */
bool samples_add_text_label(struct sample_set *set, const char *text, const char *file, size_t line,
                            int32_t *label, struct error *err);

/* `name` may be empty, except in a folder. */
bool samples_add(struct sample_set *set, const char *name, uint64_t offset, uint64_t size, int32_t label,
                 struct error *err);

bool samples_add_mark(struct sample_set *set, size_t sample, int32_t label, struct error *err);

void samples_free(struct sample_set *set);

/* The file that holds the sample, and what messages call the sample. */
struct path sample_path(const struct sample_set *set, const struct sample *sample);
struct path sample_title(const struct sample_set *set, const struct sample *sample);
