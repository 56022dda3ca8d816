/* paths.h: file names, and what they suggest about a file. */
#pragma once
#include <limits.h>

#include "feeder/data/names.h"

/* Also serves for any other text that is returned by value. */
struct path {
    char text[PATH_MAX];
};

/* `name` alone if it is absolute or `folder` is empty, so path_join("", text) copies any text. The result is
 * empty, and so names nothing, if it would be too long. */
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

/* Ignores case, and takes a list like "txt csv". */
bool has_extension(const char *name, const char *extensions);
bool has_image_extension(const char *name);
/* Such as "images": it says nothing about a class. */
bool is_image_folder_name(const char *name);
/* A text file that may list labels; not a competition's sample answer, which lists wrong ones. */
bool is_list_name(const char *name);

/* Hidden files, and what archivers and file servers leave behind. */
bool is_litter(const char *name);

/* Appends the matches of a pattern with *, ?, [], {a,b} or {000..127}, sorted. */
bool path_expand(const char *pattern, struct names *paths, struct error *err);
