/* pickle.h: reads a Python pickle as plain data.
 *
 * A pickle is a program for a small stack machine, whose instructions can name any Python function and call
 * it. Here nothing is looked up or called: a name is kept as two strings, and a call as the name and its
 * arguments. What such a record means is left to the caller. */
#pragma once
#include <stdint.h>

#include "common/error.h"
#include "common/vector.h"

enum { MAX_PICKLE_INSTRUCTIONS = 1 << 21 };

enum pickle_kind {
    PICKLE_OTHER,     /* None, a float, a huge integer: nothing that describes a tensor. */
    PICKLE_INTEGER,   /* Also True and False. */
    PICKLE_STRING,    /* Text or bytes. */
    PICKLE_SEQUENCE,  /* A tuple, list or set. */
    PICKLE_DICT,      /* Keys and values alternate in `items`. */
    PICKLE_NAME,      /* Of a class or function: `first` is its module, and `second` the rest. */
    PICKLE_CALL,      /* Of `first`, with the arguments `second`. `items` is as a dict's. */
    PICKLE_REFERENCE, /* To data outside the pickle, which `first` describes. */
};

/* Values may be shared, and a container may hold itself. */
struct pickle_value {
    enum pickle_kind kind;
    int64_t integer;
    const char *text; /* Points into the pickle's bytes, and is not terminated. */
    size_t length;
    const struct pickle_value *first, *second;
    VECTOR(struct pickle_value *) items;
};

/* Start it as {0}. It owns the values of every pickle that it has read. */
struct pickle_reader {
    VECTOR(struct pickle_value *) values;
    size_t instructions;
};

/* Reads one pickle and moves `*cursor` past it. NULL on failure. */
const struct pickle_value *pickle_read(struct pickle_reader *reader, const unsigned char **cursor,
                                       const unsigned char *end, struct error *err);
void pickle_reader_free(struct pickle_reader *reader);

/* Never NULL: an item that a value does not have is a PICKLE_OTHER. */
const struct pickle_value *pickle_item(const struct pickle_value *value, size_t index);
bool pickle_is_string(const struct pickle_value *value, const char *text);
bool pickle_is_name(const struct pickle_value *value, const char *module, const char *name);
