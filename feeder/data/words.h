/* words.h: the words in the name of a file, a folder or a column, and which split they suggest. */
#pragma once
#include "feeder/data/paths.h"

/* The split that a name suggests. Those above HINT_TRAIN are for evaluation, which prefers the lower. */
enum split_hint { HINT_NONE, HINT_TRAIN, HINT_VAL, HINT_TEST, HINT_COUNT };

/* Whether a flag's value, like "train,extra", has this name, in any case. */
bool is_listed(const char *name, const char *flag);

/* These ignore case, and take lists like "label class". The words of "ClassId_2" are "Class" and "Id". */
bool is_one_of(const char *name, const char *words);
bool has_word(const char *name, const char *words);

/* Whether "validate" names a split, for the calling thread. It does, except while data is read for a run of
 * 0.1.0, whose splits must stay as they began. */
void split_hints_know_later_words(bool known);
/* From a word in the name, as in "cifar10_test.tfrecord". */
enum split_hint split_hint_within(const char *name);
/* From the whole name. */
enum split_hint split_hint_exact(const char *name);
/* From the first folder that is called just so, as in "train/test_tube/1.jpg"; else from any word. */
enum split_hint split_hint_of_path(const char *path);
/* "boxes_" for "boxes_train". */
struct path without_split_words(const char *name);
const char *split_hint_name(enum split_hint hint); /* Empty for HINT_NONE. */
