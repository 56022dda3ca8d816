/* paths.h: file names, and what they suggest about a file. */
#pragma once
#include <limits.h>

#include "feeder/data/names.h"

/* In order of preference for evaluation, after the first two. */
enum split_hint { HINT_NONE, HINT_TRAIN, HINT_VAL, HINT_TEST, HINT_COUNT };

struct path {
    char text[PATH_MAX];
};

/* `name` alone if it is absolute. Empty, so that it names nothing, if it would be too long. */
struct path path_join(const char *folder, const char *name);
/* The same without a copy of the whole struct, for loops over every image. Returns its text. */
const char *path_join_into(struct path *path, const char *folder, const char *name);
struct path path_parent(const char *path);
const char *path_name(const char *path);
/* The name less its extension. */
struct path path_stem(const char *path);

/* Quoted where a shell needs that, for the flags that messages offer. */
struct path shell_word(const char *text);

bool path_is_folder(const char *path);
bool path_is_file(const char *path);

/* Whether a flag's value, like "train,extra", has this name, in any case. */
bool is_listed(const char *name, const char *flag);

/* These ignore case, and take lists like "txt csv". The words of "ClassId_2" are "Class" and "Id". */
bool is_one_of(const char *name, const char *words);
bool has_word(const char *name, const char *words);
bool has_extension(const char *name, const char *extensions);

bool has_image_extension(const char *name);
/* Such as "images": it says nothing about a class. */
bool is_image_folder_name(const char *name);
/* A text file that may list labels; not a competition's sample answer, which lists wrong ones. */
bool is_list_name(const char *name);

/* Hidden files, and what archivers and file servers leave behind. */
bool is_litter(const char *name);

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

/* Appends the matches of a pattern with *, ?, [], {a,b} or {000..127}, sorted. */
bool path_expand(const char *pattern, struct names *paths, struct error *err);
