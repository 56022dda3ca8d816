/* mlperf_log.h: the :::MLLOG lines of MLPerf Training's rules 4.0.0. Every call does nothing while it is
 * closed. */
#pragma once
#include "ps/run/progress.h"
#include "ps/run/records.h"

struct mlperf_log {
    FILE *stream;
    const struct run_settings *run;
    double last_step_time;
    double block_epoch; /* The first epoch of the open block of training; 0 outside one. */
};

/* From step 0 the file starts afresh, and its initialisation dates from `start_time`; later it is added to.
 */
bool mlperf_log_open(struct mlperf_log *log, const char *path, const struct settled_job *settled,
                     uint64_t step, double start_time, struct error *err);
void mlperf_log_close(struct mlperf_log *log);

void mlperf_log_step(struct mlperf_log *log, const struct settled_job *settled, uint64_t step, double time,
                     double seconds);
void mlperf_log_eval(struct mlperf_log *log, const struct settled_job *settled,
                     const struct eval_record *record);
void mlperf_log_end(struct mlperf_log *log, const struct progress *progress);
