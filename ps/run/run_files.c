#include "ps/run/run_files.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <libgen.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/durable_file.h"
#include "common/json_text.h"
#include "common/log.h"
#include "common/util.h"
#include "ps/run/checkpoint_files.h"
#include "ps/run/lineage.h"
#include "ps/run/metrics_log.h"
#include "ps/run/report_file.h"

enum { HEAD_BYTES = 1024 };

enum text_file { METRICS, STATUS, CHANGES, TRACE, MLPERF, TEXT_FILES };

static const struct {
    const char *name;
    const char *head; /* How Belfry's begins, as a pattern for fnmatch. */
} text_files[TEXT_FILES] = {
    [METRICS] = {METRICS_FILE, "{\"event\":\"*\",\"step\":*,\"time\":*,\"epoch\":*"},
    [STATUS] = {STATUS_FILE, "{\"state\":*\"waiting_for\":*"},
    [CHANGES] = {CHANGES_FILE, "*\"lr_scale\"*"},
    [TRACE] = {TRACE_FILE, "\\[?{\"ph\":\"M\",\"name\":\"process_name\",\"pid\":1,\"tid\":0,\"args\":*"},
    [MLPERF] = {MLPERF_FILE, ":::MLLOG *\"key\": \"cache_clear\", \"value\": *, \"metadata\": {}}*"},
};

struct head {
    char path[PATH_MAX];
    char text[HEAD_BYTES];
};

static bool job_writes(const struct settings *settings, enum text_file file)
{
    return file == TRACE ? settings->watch.trace_steps[0] > 0 : file != MLPERF || settings->run.mllog;
}

/* A blank file counts as the run's: a crash can leave one, and it holds nothing to lose. */
static enum file_state read_head(const char *folder, enum text_file file, struct head *head,
                                 struct error *err)
{
    memset(head, 0, sizeof *head);
    snprintf(head->path, PATH_MAX, "%s/%s", folder, text_files[file].name);
    int descriptor = open(head->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0 && errno == ENOENT) return FILE_ABSENT;
    struct stat status;
    bool readable = descriptor >= 0 && fstat(descriptor, &status) == 0 &&
                    (!S_ISREG(status.st_mode) || read(descriptor, head->text, HEAD_BYTES - 1) >= 0);
    if (!readable) error_reading(err, head->path, errno);
    if (descriptor >= 0) close(descriptor);
    if (!readable) return FILE_UNREADABLE;
    bool blank = true;
    for (size_t i = 0; i < HEAD_BYTES; i++) blank &= !head->text[i] || strchr(" \t\r\n", head->text[i]);
    if (S_ISREG(status.st_mode) && (blank || fnmatch(text_files[file].head, head->text, 0) == 0))
        return FILE_VALID;
    error_usage(err, "%s is not as a run writes it", head->path);
    return FILE_FOREIGN;
}

/* What to do with the files that a job would write. */
enum treatment { REFUSE_FOREIGN, REMOVE_FOREIGN, REMOVE_ALL };

/* `err` says why the file is foreign or unreadable, if it is. */
static bool treat(const char *path, enum file_state state, enum treatment treatment, struct error *err)
{
    if (state == FILE_UNREADABLE) return false;
    if (state == FILE_ABSENT || (state != FILE_FOREIGN && treatment != REMOVE_ALL)) return true;
    if (treatment != REFUSE_FOREIGN) return remove_file(path, err);
    return error_usage(err, "%s; move it away, choose another --dir, or let --overwrite replace it",
                       err->message);
}

/* The model goes first, so that a crash in between leaves nothing that looks finished. */
static bool treat_weights(const char *folder, enum treatment treatment, struct error *err)
{
    char path[PATH_MAX];
    struct checkpoint_header header;
    struct checkpoint_store store = checkpoint_files_store(folder);
    struct step_list list;
    model_path_in(folder, path);
    if (!treat(path, checkpoint_peek(path, &header, err), treatment, err)) return false;
    averages_path_in(folder, path);
    if (!treat(path, checkpoint_peek(path, &header, err), treatment, err) || !store.list(folder, &list, err))
        return false;
    bool treated = true;
    for (size_t i = 0; treated && i < list.count; i++) {
        checkpoint_path_in(folder, list.steps[i], path);
        treated = treat(path, store.peek(folder, list.steps[i], &header, err), treatment, err);
    }
    free(list.steps);
    return treated;
}

static bool treat_all(const char *folder, const struct settings *settings, enum treatment treatment,
                      struct error *err)
{
    if (!treat_weights(folder, treatment, err)) return false;
    for (enum text_file file = TEXT_FILES; file-- > 0;) {
        if (!job_writes(settings, file) && treatment != REMOVE_ALL) continue;
        struct head head;
        enum file_state state = read_head(folder, file, &head, err);
        if (state == FILE_FOREIGN && !job_writes(settings, file)) continue;
        if (!treat(head.path, state, treatment, err)) return false;
    }
    return true;
}

/* Counts the files that match, and deletes them if asked. Negative on failure. */
static int visit_matching(const char *folder, const char *pattern, bool removes, struct error *err)
{
    struct dirent **entries = NULL;
    int count = scandir(folder, &entries, NULL, NULL);
    int matches = count < 0 ? -1 : 0;
    if (count < 0) error_reading(err, folder, errno);
    for (int i = 0; i < count; i++) {
        char path[PATH_MAX + NAME_MAX];
        snprintf(path, sizeof path, "%s/%s", folder, entries[i]->d_name);
        if (matches >= 0 && fnmatch(pattern, entries[i]->d_name, FNM_EXTMATCH) == 0)
            matches = !removes || remove_file(path, err) ? matches + 1 : -1;
        free(entries[i]);
    }
    free(entries);
    return matches;
}

#define CHECKPOINT_PATTERN "checkpoint-+([0-9]).safetensors"

bool run_files_check(const char *folder, const struct settings *settings, struct error *err)
{
    return treat_all(folder, settings, REFUSE_FOREIGN, err);
}

bool run_files_check_copies(const char *folder, bool overwrite, struct error *err)
{
    enum treatment treatment = overwrite ? REMOVE_FOREIGN : REFUSE_FOREIGN;
    struct head head;
    return treat_weights(folder, treatment, err) &&
           treat(head.path, read_head(folder, CHANGES, &head, err), treatment, err);
}

bool run_files_remove_foreign(const char *folder, const struct settings *settings, struct error *err)
{
    return treat_all(folder, settings, REMOVE_FOREIGN, err);
}

bool run_files_remove_all(const char *folder, const struct settings *settings, struct error *err)
{
    return report_remove(folder, err) && treat_all(folder, settings, REMOVE_ALL, err) &&
           visit_matching(folder, "@(" CHECKPOINT_PATTERN "?(.+([0-9])).damaged|" EVENT_FILE_PATTERN ")",
                          true, err) >= 0;
}

void run_files_remove_partial(const char *folder)
{
    visit_matching(folder,
                   "@(" CHECKPOINT_PATTERN "|" MODEL_FILE "|" AVERAGES_FILE "|" METRICS_FILE "|" STATUS_FILE
                   "|" CHANGES_FILE "|" HEIRS_FILE "|" LINEAGE_FILE "|" TRACE_FILE "|" MLPERF_FILE
                   "|" REPORT_FILE "|" EVENT_FILE_PATTERN ")" DURABLE_FILE_PATTERN,
                   true, &(struct error){0});
}

/* For metrics that do not name their job. A run that was done or stopped had a checkpoint, since moved away.
 */
static bool status_fits(const char *folder, const struct settled_job *settled, bool *fits, struct error *err)
{
    json_t *status = NULL;
    if (!side_file_read_json(folder, STATUS_FILE, &status, err)) return false;
    const char *state = json_string_at(status, "state");
    *fits = strcmp(json_string_at(status, "model"), settled->task->model_name(&settled->job)) == 0 &&
            json_integer_value(json_object_get(status, "total_steps")) ==
                (json_int_t)settled->layout->total_steps &&
            strcmp(state, "done") != 0 && strcmp(state, "stopped") != 0;
    json_decref(status);
    return true;
}

bool run_files_check_logs(const char *folder, const struct settled_job *settled, struct error *err)
{
    struct head head;
    enum file_state state = read_head(folder, METRICS, &head, err);
    uint64_t job = side_file_digest(head.text, "job");
    bool own = job ? job == settled->digest : !head.text[0];
    if (state == FILE_UNREADABLE || (!job && !own && !status_fits(folder, settled, &own, err))) return false;
    if (state == FILE_ABSENT) {
        /* A run makes its metrics before any other log. */
        int events = visit_matching(folder, EVENT_FILE_PATTERN, false, err);
        if (events < 0 || (state = read_head(folder, MLPERF, &head, err)) == FILE_UNREADABLE) return false;
        own = events == 0 && state != FILE_VALID;
    }
    return own || error_usage(err,
                              "%s holds the logs of another job, and no checkpoint; discard them with "
                              "--overwrite, or choose another --dir",
                              folder);
}

static bool treat_record(const char *path, bool own, bool overwrite, struct error *err)
{
    if (own) return true;
    error_usage(err, "%s belongs to another run", path);
    return treat(path, FILE_FOREIGN, overwrite ? REMOVE_FOREIGN : REFUSE_FOREIGN, err);
}

static bool check_event_files(const char *folder, uint64_t origin, bool overwrite, struct error *err)
{
    char pattern[128];
    snprintf(pattern, sizeof pattern,
             EVENT_FILE_PREFIX "*" EVENT_FILE_JOB "!(%016" PRIx64 ")" EVENT_FILE_SUFFIX, origin);
    int others = visit_matching(folder, pattern, overwrite, err);
    char path[PATH_MAX];
    snprintf(path, sizeof path, "one of %s/" EVENT_FILE_PATTERN, folder);
    return others >= 0 && (overwrite || treat_record(path, others == 0, false, err));
}

/* Changes that name no run are taken for those of the checkpoint or the metrics beside them. */
static bool check_changes(const char *folder, uint64_t origin, bool has_begun, bool overwrite,
                          struct error *err)
{
    struct head head;
    enum file_state state = read_head(folder, CHANGES, &head, err);
    if (state != FILE_VALID) return state != FILE_UNREADABLE;
    uint64_t job = side_file_digest(head.text, "job");
    return treat_record(head.path, job ? job == origin : has_begun || !strchr(head.text, '{'), overwrite,
                        err);
}

bool run_files_check_records(const char *folder, const struct run_history *history, uint64_t step,
                             bool overwrite, struct error *err)
{
    struct head metrics;
    enum file_state state = read_head(folder, METRICS, &metrics, err);
    bool fits = true;
    return state != FILE_UNREADABLE &&
           (state != FILE_VALID || metrics_log_fits(metrics.path, history, step, &fits, err)) &&
           check_changes(folder, history->origin, step > 0 || metrics.text[0], overwrite, err) &&
           /* Where the metrics are of a copy that went another way, so are the event files. */
           (fits || !overwrite || visit_matching(folder, EVENT_FILE_PATTERN, true, err) >= 0) &&
           treat_record(metrics.path, fits, overwrite, err) &&
           check_event_files(folder, history->origin, overwrite, err);
}

bool is_run_folder(const char *folder, bool *answer, struct error *err)
{
    struct head head;
    enum file_state state = read_head(folder, METRICS, &head, err);
    *answer = state == FILE_VALID;
    return state != FILE_UNREADABLE;
}

bool run_files_spare(const char *path, struct error *err)
{
    const char *name = strrchr(path, '/') ? strrchr(path, '/') + 1 : path;
    bool used =
        is_checkpoint_name(name) || fnmatch("model?(-ema)*(-+([0-9])).safetensors", name, FNM_EXTMATCH) == 0;
    for (enum text_file file = 0; file < TEXT_FILES; file++) used |= strcmp(name, text_files[file].name) == 0;
    char copy[PATH_MAX];
    copy_text(copy, sizeof copy, path);
    const char *folder = dirname(copy);
    bool in_run = false;
    if (used && !is_run_folder(folder, &in_run, err)) return false;
    return !in_run ||
           error_usage(err, "%s is a run's folder, and %s is the run's to write; give another --out", folder,
                       name);
}

/* `stem` is the file's name without its extension. */
static bool retire(const char *folder, const char *stem, const struct run_history *history, uint64_t step,
                   struct error *err)
{
    char path[PATH_MAX];
    char retired[PATH_MAX];
    struct checkpoint_header model;
    snprintf(path, PATH_MAX, "%s/%s.safetensors", folder, stem);
    enum file_state state = checkpoint_peek(path, &model, err);
    if (state == FILE_UNREADABLE) return false;
    if (state == FILE_ABSENT ||
        (state == FILE_VALID && model.step == step && history_agrees(&model.history, history, step)))
        return true;
    struct stat status;
    snprintf(retired, PATH_MAX, "%s/%s-%" PRIu64 ".safetensors", folder, stem, model.step);
    for (int number = 2; lstat(retired, &status) == 0; number++)
        snprintf(retired, PATH_MAX, "%s/%s-%" PRIu64 "-%d.safetensors", folder, stem, model.step, number);
    if (errno != ENOENT || rename(path, retired) != 0) return error_writing(err, retired, errno);
    log_info("the earlier model is kept as %s", retired);
    return report_remove(folder, err);
}

bool run_files_retire_model(const char *folder, const struct run_history *history, uint64_t step,
                            struct error *err)
{
    return retire(folder, "model", history, step, err) && retire(folder, "model-ema", history, step, err);
}
