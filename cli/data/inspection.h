/* inspection.h: `belfry data`: a data set checked, or shown as the network will see it. */
#pragma once
#include "feeder/dataset.h"

struct inspection {
    const struct dataset *dataset;
    const struct settings *settings; /* The data's are resolved. */
    int threads;
    enum split split; /* To preview or dump. */
};

/* Decodes every image and prints the counts. Damaged images make it fail, after they are listed. */
bool data_check(const struct inspection *inspection, struct error *err);

/* Both write to --out. */
bool data_preview(const struct inspection *inspection, struct error *err);
bool data_dump(const struct inspection *inspection, struct error *err);
