#include "ps/run/metrics_log.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "common/durable_file.h"
#include "common/util.h"

enum { MAX_BACKLOG_BYTES = 16 << 20 };

struct line {
    char text[1024 + MAX_METRICS * (METRIC_NAME_BYTES + 40)];
    int length;
    uint64_t step;
};

static struct line begin_line(const char *event, uint64_t step, double time)
{
    struct line line;
    line.step = step;
    line.length =
        sprintf(line.text, "{\"event\":\"%s\",\"step\":%" PRIu64 ",\"time\":%.6f", event, step, time);
    return line;
}

static void add_count(struct line *line, const char *key, uint64_t count)
{
    line->length += sprintf(line->text + line->length, ",\"%s\":%" PRIu64, key, count);
}

static void add_real(struct line *line, const char *key, double value, int digits)
{
    char *end = line->text + line->length;
    line->length += isfinite(value) ? sprintf(end, ",\"%s\":%.*g", key, digits, value)
                                    : sprintf(end, ",\"%s\":null", key);
}

/* Sums are mostly counts, and so keep all their digits. */
static int digits_of(const struct metric *metric)
{
    return metric->reduction == REDUCE_SUM ? 17 : metric->is_fraction ? 6 : 9;
}

static void add_metrics(struct line *line, const struct layout *layout, enum metric_phase phase,
                        const struct metric_sums *sums)
{
    for (const struct metric *metric = layout->metrics; metric < layout->metrics + layout->metric_count;
         metric++)
        if (metric->phase == phase)
            add_real(line, metric->name, metric_value(metric, sums), digits_of(metric));
}

/* A program's own metric of that name comes first. */
static bool is_free_in_eval(const struct layout *layout, const char *key)
{
    return !metrics_find(layout->metrics, layout->metric_count, PHASE_EVALUATION, key);
}

static void add_training_means(struct line *line, const struct layout *layout, const struct metric_sums *sums)
{
    for (const struct metric *metric = layout->metrics; metric < layout->metrics + layout->metric_count;
         metric++) {
        char key[METRIC_NAME_BYTES + 8];
        snprintf(key, sizeof key, "train_%s", metric->name);
        if (metric->phase == PHASE_TRAINING && metric->reduction == REDUCE_MEAN &&
            is_free_in_eval(layout, key))
            add_real(line, key, metric_value(metric, sums), digits_of(metric));
    }
}

bool metrics_log_flush(struct metrics_log *log, struct error *err)
{
    if (log->backlog_bytes > 0 && !append_whole(log->file, &log->bytes, log->backlog, log->backlog_bytes))
        return error_writing(err, log->path, errno);
    log->backlog_bytes = 0;
    return true;
}

static bool append(struct metrics_log *log, struct line *line, struct error *err)
{
    if (log->bytes == 0 && log->backlog_bytes == 0)
        line->length +=
            sprintf(line->text + line->length, ",\"job\":\"%016" PRIx64 "\"", log->history->origin);
    uint64_t branch = history_branch_at(log->history, line->step);
    if (branch != log->branch && branch != log->history->origin)
        line->length += sprintf(line->text + line->length, ",\"branch\":\"%016" PRIx64 "\"", branch);
    line->length += sprintf(line->text + line->length, "}\n");
    size_t bytes = log->backlog_bytes + (size_t)line->length;
    char *backlog = bytes <= MAX_BACKLOG_BYTES ? realloc(log->backlog, bytes) : NULL;
    if (backlog) {
        memcpy(backlog + log->backlog_bytes, line->text, (size_t)line->length);
        log->backlog = backlog;
        log->backlog_bytes = bytes;
        log->branch = branch;
    }
    return metrics_log_flush(log, err) && (backlog || error_writing(err, log->path, ENOSPC));
}

bool metrics_log_step(struct metrics_log *log, const struct settled_job *settled,
                      const struct step_record *record, struct error *err)
{
    log->steps++;
    log->position = MAX_OF(log->position, log_position(record->step, false));
    if (record->changed) {
        struct line change = begin_line("set", record->step, record->time);
        add_real(&change, "lr", record->learning_rate, 15);
        if (!append(log, &change, err)) return false;
    }
    struct line line = begin_line(record->skipped ? "skip" : "step", record->step, record->time);
    if (!record->skipped) add_metrics(&line, settled->layout, PHASE_TRAINING, &record->metrics);
    add_real(&line, "lr", record->learning_rate, 15);
    add_real(&line, "epoch", (double)record->step / (double)settled->layout->epoch_steps, 9);
    if (settled->job.training.precision == PRECISION_FP16)
        add_real(&line, "loss_scale", record->loss_scale, 15);
    add_real(&line, "seconds", record->seconds, 6);
    char speed[32];
    snprintf(speed, sizeof speed, "%s_per_s", settled->task->samples);
    add_real(&line, speed, (double)settled->job.training.batch / record->seconds, 6);
    add_count(&line, "workers", record->workers);
    add_real(&line, "data_wait_s", record->time_split.data_wait, 4);
    add_real(&line, "compute_s", record->time_split.compute, 4);
    add_real(&line, "exchange_s", record->time_split.exchange, 4);
    add_real(&line, "update_s", record->time_split.update, 4);
    if (isfinite(record->gradient_norm)) add_real(&line, "grad_norm", record->gradient_norm, 7);
    if (isfinite(record->decay_term)) add_real(&line, "weight_decay_term", record->decay_term, 7);
    return append(log, &line, err);
}

bool metrics_log_eval(struct metrics_log *log, const struct settled_job *settled,
                      const struct eval_record *record, struct error *err)
{
    log->position = MAX_OF(log->position, log_position(record->step, true));
    struct line line = begin_line("eval", record->step, record->time);
    line.length += sprintf(line.text + line.length, ",\"split\":\"%s\"",
                           settled->evaluates_test_split ? "test" : "validation");
    if (settled->data.fingerprint)
        line.length += sprintf(line.text + line.length, ",\"data_fingerprint\":\"%" PRIu64 "\"",
                               settled->data.fingerprint);
    add_metrics(&line, settled->layout, PHASE_EVALUATION, &record->metrics);
    add_training_means(&line, settled->layout, &record->trained);
    if (record->is_best) line.length += sprintf(line.text + line.length, ",\"best\":true");
    add_real(&line, "epoch", (double)record->step / (double)settled->layout->epoch_steps, 9);
    return append(log, &line, err);
}

static uint64_t step_of(const char *line)
{
    static const char step_key[] = "\"step\":";
    const char *key = strstr(line, step_key);
    return key ? strtoull(key + strlen(step_key), NULL, 10) : 0;
}

/* Goes through the whole lines of a log, which may be NULL. */
struct reader {
    FILE *file;
    char *line;
    size_t capacity, length;
    uint64_t step;
    enum { LINE_SET, LINE_STEP, LINE_EVAL } kind; /* In their order within a step. */
};

static bool read_line(struct reader *reader)
{
    ssize_t length = reader->file ? getline(&reader->line, &reader->capacity, reader->file) : 0;
    if (length <= 0 || reader->line[length - 1] != '\n') return false;
    reader->length = (size_t)length;
    reader->step = step_of(reader->line);
    reader->kind = strstr(reader->line, "\"event\":\"set\"")    ? LINE_SET
                   : strstr(reader->line, "\"event\":\"eval\"") ? LINE_EVAL
                                                                : LINE_STEP;
    return true;
}

static bool open_reader(struct reader *reader, const char *path, struct error *err)
{
    *reader = (struct reader){.file = fopen(path, "rbe")};
    return reader->file || errno == ENOENT || error_reading(err, path, errno);
}

/* Returns whether all was read well. */
static bool close_reader(struct reader *reader, const char *path, struct error *err)
{
    bool read = !reader->file || !ferror(reader->file) || error_reading(err, path, errno);
    if (reader->file) fclose(reader->file);
    free(reader->line);
    return read;
}

bool metrics_log_fits(const char *path, const struct run_history *history, uint64_t step, bool *fits,
                      struct error *err)
{
    *fits = true;
    struct reader reader;
    if (!open_reader(&reader, path, err)) return false;
    uint64_t branch = history->origin;
    while (*fits && read_line(&reader)) {
        uint64_t job = side_file_digest(reader.line, "job");
        if (strstr(reader.line, "\"branch\":")) branch = side_file_digest(reader.line, "branch");
        *fits = !job || job == history->origin;
        /* Later lines may be of a turn that no checkpoint has recorded. */
        if (reader.step > step) break;
        *fits = *fits && history_is_on_branch(history, reader.step, branch);
    }
    return close_reader(&reader, path, err);
}

bool metrics_log_last_step(const char *path, uint64_t *step, struct error *err)
{
    struct reader reader;
    if (!open_reader(&reader, path, err)) return false;
    while (read_line(&reader)) continue;
    *step = reader.step;
    return close_reader(&reader, path, err);
}

/* Counts the line as one of the log's, and writes it to `copy` if there is one. */
static void keep_line(struct metrics_log *log, const struct reader *reader, FILE *copy)
{
    log->bytes += (off_t)reader->length;
    log->steps += reader->kind == LINE_STEP;
    if (reader->kind != LINE_SET) log->kept_position = log_position(reader->step, reader->kind == LINE_EVAL);
    if (copy) fwrite(reader->line, 1, reader->length, copy);
}

/* Whether the line stays when the run goes back to `progress`. */
static bool survives_rewind(const struct reader *reader, const struct progress *progress)
{
    uint64_t step = reader->step;
    bool to_repeat = reader->kind == LINE_EVAL && step == progress->step && step > progress->evaluated_step;
    return progress->step > 0 && step <= progress->step && !to_repeat;
}

bool metrics_log_rewind(struct metrics_log *log, const struct progress *progress, bool detach,
                        struct error *err)
{
    metrics_log_close(log);
    if (!unshare_file(log->path, err)) return false;
    struct reader old;
    if (!open_reader(&old, log->path, err)) return false;
    log->bytes = 0;
    log->branch = log->kept_position = log->steps = 0;
    log->position = progress_position(progress);
    if (old.file) {
        /* Without room for the copy, cutting in place is the lesser evil. */
        struct durable_file copy = {0};
        detach = detach && durable_file_begin(&copy, log->path, err);
        while (read_line(&old) && survives_rewind(&old, progress)) keep_line(log, &old, copy.stream);
        bool read = close_reader(&old, log->path, err);
        if (detach && read) durable_file_finish(&copy, err);
        durable_file_discard(&copy);
        if (!read) return false;
    }
    log->file = open(log->path, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
    return (log->file >= 0 && ftruncate(log->file, log->bytes) == 0) || error_writing(err, log->path, errno);
}

bool metrics_log_has_gap(const struct metrics_log *log)
{
    return log->steps < position_step(log->position);
}

static int compare_lines(const struct reader *a, const struct reader *b)
{
    return a->step != b->step ? (a->step < b->step ? -1 : 1) : (int)a->kind - (int)b->kind;
}

static void merge(struct metrics_log *log, struct reader *own, struct reader *other, FILE *merged)
{
    bool has_own = read_line(own), has_other = read_line(other);
    for (;;) {
        has_other = has_other && log_position(other->step, other->kind == LINE_EVAL) <= log->position;
        if (!has_own && !has_other) return;
        int order = !has_other ? -1 : !has_own ? 1 : compare_lines(own, other);
        keep_line(log, order <= 0 ? own : other, merged);
        if (order <= 0) has_own = read_line(own);
        if (order >= 0) has_other = read_line(other);
    }
}

bool metrics_log_fill(struct metrics_log *log, const char *other_path, struct error *err)
{
    struct reader own = {0}, other = {0};
    struct durable_file merged = {0};
    bool done = metrics_log_flush(log, err) && open_reader(&own, log->path, err) &&
                open_reader(&other, other_path, err) && durable_file_begin(&merged, log->path, err);
    struct metrics_log filled = *log;
    filled.bytes = 0;
    filled.steps = 0;
    if (done) merge(&filled, &own, &other, merged.stream);
    done &= close_reader(&own, log->path, err);
    done &= close_reader(&other, other_path, err);
    /* Opened before the file has its name, after which nothing may fail. */
    filled.file = done ? open(merged.temporary, O_WRONLY | O_CLOEXEC) : -1;
    done = done && (filled.file >= 0 || error_writing(err, log->path, errno)) &&
           durable_file_finish(&merged, err);
    durable_file_discard(&merged);
    if (filled.file >= 0) close(done ? log->file : filled.file);
    if (done) *log = filled;
    return done;
}

bool metrics_log_restore(struct metrics_log *log, struct error *err)
{
    char deleted[32];
    snprintf(deleted, sizeof deleted, "/proc/self/fd/%d", log->file);
    if (!durable_file_copy(deleted, log->path, err)) return false;
    int file = open(log->path, O_WRONLY | O_CLOEXEC);
    if (file < 0) return error_writing(err, log->path, errno);
    close(log->file);
    log->file = file;
    return true;
}

void metrics_log_close(struct metrics_log *log)
{
    if (log->file >= 0) {
        metrics_log_flush(log, &(struct error){0});
        close(log->file);
    }
    log->file = -1;
    free(log->backlog);
    log->backlog = NULL;
    log->backlog_bytes = 0;
}
