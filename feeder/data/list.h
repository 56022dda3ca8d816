/* list.h: text files that give images their labels. */
#pragma once
#include "feeder/data/samples.h"

/* `folder` holds the images; with NULL they are sought around the list. */

/* Whether its first lines pair an image that exists with a label. */
bool list_is_recognised(const char *list, const char *folder);

/* Takes such pairs, or, given a folder, one label on each line for its images in sorted order. */
bool list_index(struct sample_set *set, const char *list, const char *folder, struct error *err);
