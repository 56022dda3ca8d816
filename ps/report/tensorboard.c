#include "ps/report/tensorboard.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <math.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/crc32c.h"
#include "common/durable_file.h"
#include "common/util.h"
#include "proto/event.pb-c.h"
#include "ps/run/side_files.h"

#define EVAL_PREFIX "eval/"

enum { MAX_SCALARS = 16 + MAX_METRICS, MAX_EVENT_BYTES = 4096, SESSION_START = 1 };

/* A record is the length, its checksum, the event, and the event's checksum. */
enum { HEAD_BYTES = sizeof(uint64_t) + sizeof(uint32_t), TAIL_BYTES = sizeof(uint32_t) };

struct scalar {
    char tag[16 + METRIC_NAME_BYTES];
    double value; /* Left out unless finite. */
};

static bool append(struct tensorboard *board, const Board__Event *event, struct error *err)
{
    uint8_t record[HEAD_BYTES + MAX_EVENT_BYTES + TAIL_BYTES];
    uint64_t length = board__event__pack(event, record + HEAD_BYTES);
    uint32_t checksums[] = {crc32c_masked(&length, sizeof length),
                            crc32c_masked(record + HEAD_BYTES, length)};
    memcpy(record, &length, sizeof length);
    memcpy(record + sizeof length, &checksums[0], TAIL_BYTES);
    memcpy(record + HEAD_BYTES + length, &checksums[1], TAIL_BYTES);
    return append_whole(board->file, &board->bytes, record, HEAD_BYTES + length + TAIL_BYTES) ||
           error_writing(err, board->path, errno);
}

static Board__Event event_at(uint64_t step, double time)
{
    Board__Event event = BOARD__EVENT__INIT;
    event.has_step = event.has_wall_time = true;
    event.step = (int64_t)step;
    event.wall_time = time;
    return event;
}

/* A TensorBoard that is running has read what was cut off, and forgets it at the new start. */
static bool begin_file(struct tensorboard *board, uint64_t next_step, double time, struct error *err)
{
    if (board->file < 0) board->file = open(board->path, O_WRONLY | O_CREAT | O_CLOEXEC, 0666);
    if (board->file < 0) return error_writing(err, board->path, errno);
    Board__Event version = event_at(0, time);
    version.file_version = "brain.Event:2";
    Board__SessionLog session = BOARD__SESSION_LOG__INIT;
    session.has_status = true;
    session.status = SESSION_START;
    Board__Event start = event_at(next_step, time);
    start.session_log = &session;
    return append(board, &version, err) && append(board, &start, err);
}

static bool log_scalars(struct tensorboard *board, Board__Event event, const struct scalar *scalars,
                        size_t count, struct error *err)
{
    Board__Value values[MAX_SCALARS];
    Board__Value *list[MAX_SCALARS];
    Board__Summary summary = BOARD__SUMMARY__INIT;
    summary.value = list;
    for (size_t i = 0; i < count; i++) {
        values[i] = (Board__Value)BOARD__VALUE__INIT;
        values[i].tag = (char *)scalars[i].tag;
        values[i].has_simple_value = true;
        values[i].simple_value = (float)scalars[i].value;
        if (isfinite(scalars[i].value)) list[summary.n_value++] = &values[i];
    }
    event.summary = &summary;
    return append(board, &event, err);
}

/* Appends the phase's means, and returns the new count. */
static size_t add_means(struct scalar *scalars, size_t count, const struct layout *layout,
                        enum metric_phase phase, const struct metric_sums *sums)
{
    for (const struct metric *metric = layout->metrics; metric < layout->metrics + layout->metric_count;
         metric++) {
        if (metric->phase != phase || metric->reduction != REDUCE_MEAN) continue;
        snprintf(scalars[count].tag, sizeof scalars->tag, "%s%s",
                 phase == PHASE_TRAINING ? "train/" : EVAL_PREFIX, metric->name);
        scalars[count++].value = metric_value(metric, sums);
    }
    return count;
}

bool tensorboard_log_step(struct tensorboard *board, const struct settled_job *settled,
                          const struct step_record *record, struct error *err)
{
    const struct layout *layout = settled->layout;
    const struct scalar of_every_job[] = {
        {"train/weight_decay_term", record->decay_term},
        {"train/total_loss", record->skipped ? NAN : record->loss + record->decay_term},
        {"train/grad_norm", record->gradient_norm},
        {"train/learning_rate", record->learning_rate},
        {"train/loss_scale", layout->precision == PRECISION_FP16 ? record->loss_scale : NAN},
        {"cluster/workers", record->workers},
        {"seconds/data_wait", record->time_split.data_wait},
        {"seconds/compute", record->time_split.compute},
        {"seconds/exchange", record->time_split.exchange},
        {"seconds/update", record->time_split.update},
    };
    _Static_assert(COUNT_OF(of_every_job) + 1 + MAX_METRICS <= MAX_SCALARS, "too many scalars");
    struct scalar scalars[MAX_SCALARS];
    memcpy(scalars, of_every_job, sizeof of_every_job);
    size_t count = COUNT_OF(of_every_job);
    snprintf(scalars[count].tag, sizeof scalars[count].tag, "cluster/%s_per_second", settled->task->samples);
    scalars[count++].value = (double)layout->batch / record->seconds;
    if (!record->skipped) count = add_means(scalars, count, layout, PHASE_TRAINING, &record->metrics);
    return (board->bytes > 0 || begin_file(board, record->step, record->time, err)) &&
           log_scalars(board, event_at(record->step, record->time), scalars, count, err);
}

bool tensorboard_log_eval(struct tensorboard *board, const struct layout *layout,
                          const struct eval_record *record, struct error *err)
{
    struct scalar scalars[MAX_SCALARS];
    size_t count = add_means(scalars, 0, layout, PHASE_EVALUATION, &record->metrics);
    return (board->bytes > 0 || begin_file(board, record->step + 1, record->time, err)) &&
           log_scalars(board, event_at(record->step, record->time), scalars, count, err);
}

void tensorboard_notice_deletion(struct tensorboard *board)
{
    if (board->file < 0 || !path_is_absent(board->path)) return;
    close(board->file);
    board->file = -1;
    board->bytes = 0;
}

static Board__Event *read_event(FILE *file)
{
    uint8_t bytes[MAX_EVENT_BYTES + TAIL_BYTES];
    uint64_t length = 0;
    if (fread(bytes, HEAD_BYTES, 1, file) != 1) return NULL;
    memcpy(&length, bytes, sizeof length);
    if (length > MAX_EVENT_BYTES || fread(bytes, length + TAIL_BYTES, 1, file) != 1) return NULL;
    return board__event__unpack(NULL, length, bytes);
}

/* Up to the last scalars that stay. */
static off_t bytes_to_keep(FILE *file, const struct progress *progress)
{
    off_t kept = 0;
    bool stays = true;
    for (Board__Event *event; stays && (event = read_event(file)); board__event__free_unpacked(event, NULL)) {
        if (!event->summary || event->summary->n_value == 0) continue;
        const char *tag = event->summary->value[0]->tag;
        bool is_eval = tag && has_prefix(tag, EVAL_PREFIX);
        stays = (uint64_t)event->step <= (is_eval ? progress->evaluated_step : progress->step);
        if (stays) kept = ftello(file);
    }
    return kept;
}

static bool cut_back(const char *path, const struct progress *progress, struct error *err)
{
    FILE *file = fopen(path, "rbe");
    if (!file) return error_reading(err, path, errno);
    off_t kept = bytes_to_keep(file, progress);
    bool read = (!ferror(file) && kept >= 0) || error_reading(err, path, errno);
    fclose(file);
    return read && (!kept || unshare_file(path, err)) &&
           ((kept ? truncate(path, kept) : unlink(path)) == 0 || error_writing(err, path, errno));
}

static int is_own_file(const struct dirent *entry)
{
    return fnmatch(EVENT_FILE_PATTERN, entry->d_name, 0) == 0;
}

bool tensorboard_rewind(struct tensorboard *board, const char *folder, uint64_t origin,
                        const struct progress *progress, struct error *err)
{
    if (board->file >= 0) close(board->file);
    *board = (struct tensorboard){.file = -1};
    struct dirent **entries = NULL;
    int count = scandir(folder, &entries, is_own_file, NULL);
    bool cut = count >= 0 || error_reading(err, folder, errno);
    for (int i = 0; i < count; i++) {
        if (cut && snprintf(board->path, PATH_MAX, "%s/%s", folder, entries[i]->d_name) < PATH_MAX)
            cut = cut_back(board->path, progress, err);
        free(entries[i]);
    }
    free(entries);
    /* Readers take the files in the order of their names. */
    snprintf(board->path, PATH_MAX, "%s/" EVENT_FILE_PREFIX "%.6f" EVENT_FILE_JOB "%016llx" EVENT_FILE_SUFFIX,
             folder, unix_seconds(), (unsigned long long)origin);
    return cut;
}
