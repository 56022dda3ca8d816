/* advice.h: says once what to change: when workers have no towers, the devices mostly wait, or --ema does not
 * suit the run's length. */
#pragma once
#include <stddef.h>

#include "common/settings/training.h"
#include "ps/run/records.h"

/* Zeros make a fresh one. */
struct advisor {
    struct time_split window;
    uint64_t steps;
    unsigned said; /* A bit for each kind of wait. */
    uint32_t workers, most_workers;
    double workers_since; /* Unix seconds. */
};

/* Returns NULL, or a line for the log in `text`. */
const char *advisor_note(struct advisor *advisor, const struct step_record *record, char *text,
                         size_t capacity);

/* Returns whether more workers have joined than it has yet been told of, and their number has settled. */
bool advisor_has_more_workers(struct advisor *advisor, const struct step_record *record);

/* The most workers that can have a share of a step. */
int64_t workers_with_towers(const struct training_settings *training, int64_t towers);

/* NULL if the job has towers for so many workers. Otherwise a line in `text` that says how to use them all.
 */
const char *advice_on_spares(const struct training_settings *training, int64_t towers, int64_t workers,
                             char *text, size_t capacity);

/* Logs the --ema that --ema-share has chosen. Warns if the average remembers so long that much of it is still
 * the first weights after `steps`. `optimizer` is the settled job's. */
void advice_log_on_average(const struct training_settings *asked, const struct optimizer_settings *optimizer,
                           uint64_t steps);
