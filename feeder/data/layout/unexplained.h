/* unexplained.h: what a reading does not account for. It stops the job if it hints at another reading, and is
 * reported otherwise. */
#pragma once
#include "feeder/data/layout/splits.h"

/* Whether the user has said which reading is meant, so that what it leaves unexplained stops nothing. */
bool reading_is_stated(const struct layout_request *request);

/* Fails if the data seems to have splits or labels that `taken` ignores. `set` holds its samples. */
bool unexplained_check(struct data_layout *layout, const struct subset *taken, const struct sample_set *set,
                       struct error *err);

/* Lists the images, splits and tables that are left out. Fails if those are half of the images. */
bool unexplained_note(struct data_layout *layout, const struct subset *main, struct reading *reading,
                      struct error *err);
