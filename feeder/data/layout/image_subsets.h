/* image_subsets.h: the subsets that image files make, by their folders and by the tables that name them. */
#pragma once
#include "feeder/data/layout/layout.h"

/* From the layout's stock. Fails if a table and the folders disagree. */
bool image_subsets_find(struct data_layout *layout, struct error *err);

/* From one table, wherever its images lie. */
bool image_subsets_of_table(struct data_layout *layout, const char *path, struct error *err);
