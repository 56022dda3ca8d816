/* class_file.h: a text file that names the classes, such as that of --classes. */
#pragma once
#include "feeder/data/names.h"

/* Fills an empty list. Lines that are numbered, like "0:daisy" or "daisy,0", are put in that order, and a
 * header above them is dropped. With `plain`, each line is a name whatever it looks like. */
bool class_file_read(const char *path, bool plain, struct names *names, struct error *err);

/* Whether a file of this name holds classes rather than images, whatever its lines may match. */
bool is_class_file_name(const char *name);
