#include "ps/run/shelf.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/durable_file.h"
#include "common/log.h"
#include "common/util.h"
#include "common/weights/safetensors.h"
#include "ps/run_folder.h"

#define PREFIX "checkpoint-"
#define SUFFIX ".safetensors"
#define DAMAGED ".damaged"

/* The steps of a folder's checkpoints, oldest first. */
struct listing {
    uint64_t *steps;
    size_t count;
};

void shelf_path(const char *folder, uint64_t step, char path[PATH_MAX])
{
    snprintf(path, PATH_MAX, "%s/" PREFIX "%" PRIu64 SUFFIX, folder, step);
}

static int is_checkpoint(const struct dirent *entry)
{
    if (!has_prefix(entry->d_name, PREFIX)) return false;
    const char *number = entry->d_name + strlen(PREFIX);
    size_t digits = strspn(number, "0123456789");
    return digits > 0 && digits < 20 && (number[0] != '0' || digits == 1) &&
           strcmp(number + digits, SUFFIX) == 0;
}

static bool list(const char *folder, struct listing *listing, struct error *err)
{
    struct dirent **entries = NULL;
    int count = scandir(folder, &entries, is_checkpoint, versionsort);
    *listing = (struct listing){count < 0 ? NULL : calloc((size_t)count + 1, sizeof *listing->steps), 0};
    if (!listing->steps) error_fail(err, "cannot list %s: %s; give a run's folder", folder, strerror(errno));
    for (int i = 0; i < count; i++) {
        if (listing->steps)
            listing->steps[listing->count++] = strtoull(entries[i]->d_name + strlen(PREFIX), NULL, 10);
        free(entries[i]);
    }
    free(entries);
    return listing->steps != NULL;
}

/* Out of the way, it neither counts as one of the last N nor is overwritten by the replay. */
static void set_aside(const char *path, const struct error *why)
{
    char aside[PATH_MAX + sizeof DAMAGED];
    snprintf(aside, sizeof aside, "%s" DAMAGED, path);
    rename(path, aside);
    const char *remedy = strrchr(why->message, ';');
    int length = (int)(remedy ? (size_t)(remedy - why->message) : strlen(why->message));
    log_warning("damaged checkpoint %.*s; renamed to *" DAMAGED ", going back to the state before it", length,
                why->message);
}

bool shelf_open_newest(const char *folder, struct checkpoint **newest, struct error *err)
{
    struct listing listing;
    *newest = NULL;
    if (!list(folder, &listing, err)) return false;
    bool readable = true;
    for (size_t i = listing.count; readable && !*newest && i-- > 0;) {
        char path[PATH_MAX];
        shelf_path(folder, listing.steps[i], path);
        bool damaged = false;
        *newest = checkpoint_open(path, &damaged, err);
        if (*newest && (*newest)->progress.step != listing.steps[i]) {
            error_fail(err, "%s: it holds step %" PRIu64, path, (*newest)->progress.step);
            checkpoint_close(*newest);
            *newest = NULL;
            damaged = true;
        }
        if (damaged) set_aside(path, err);
        readable = *newest || damaged;
    }
    free(listing.steps);
    return readable;
}

json_t *shelf_peek_newest(const char *folder)
{
    struct listing listing;
    struct error ignored;
    if (!list(folder, &listing, &ignored)) return NULL;
    json_t *metadata = NULL;
    for (size_t i = listing.count; !metadata && i-- > 0;) {
        char path[PATH_MAX];
        shelf_path(folder, listing.steps[i], path);
        metadata = safetensors_peek_metadata(path);
    }
    free(listing.steps);
    return metadata;
}

bool shelf_find(const char *folder, bool best, char path[PATH_MAX], struct error *err)
{
    struct listing listing;
    if (!list(folder, &listing, err)) return false;
    if (listing.count > 0) shelf_path(folder, listing.steps[listing.count - 1], path);
    free(listing.steps);
    if (listing.count == 0) return error_fail(err, "%s holds no checkpoint; give a run's folder", folder);
    if (!best) return true;
    uint64_t step = checkpoint_peek_best_step(path);
    if (step == 0)
        return error_fail(err, "the run in %s has had no evaluation, so no best; take its last", folder);
    shelf_path(folder, step, path);
    return access(path, F_OK) == 0 ||
           error_fail(err, "the best checkpoint, %s, was not kept; take the last", path);
}

/* Fixed periods of the clock, so that what one pruning keeps, every later one keeps too. */
static double period_of(const char *path, double hours)
{
    struct stat status;
    if (hours == 0 || stat(path, &status) != 0) return -1;
    return floor(((double)status.st_mtim.tv_sec + (double)status.st_mtim.tv_nsec * 1e-9) / (hours * 3600));
}

void shelf_prune(const char *folder, const struct run_settings *run)
{
    struct listing listing;
    if (run->keep_last == 0 || !list(folder, &listing, &(struct error){0})) return;
    char path[PATH_MAX];
    shelf_path(folder, listing.steps[listing.count ? listing.count - 1 : 0], path);
    uint64_t best_step = run->keep_best ? checkpoint_peek_best_step(path) : 0;
    double last_period = -1;
    for (size_t i = 0; i + (size_t)run->keep_last < listing.count; i++) {
        shelf_path(folder, listing.steps[i], path);
        double period = period_of(path, run->keep_every_hours);
        bool kept = period > last_period || (best_step > 0 && listing.steps[i] == best_step);
        last_period = fmax(period, last_period);
        if (!kept && unlink(path) != 0) log_warning("cannot delete %s: %s", path, strerror(errno));
    }
    free(listing.steps);
}

static void remove_matching(const char *folder, const char *pattern)
{
    DIR *entries = opendir(folder);
    if (!entries) return;
    for (const struct dirent *entry = NULL; (entry = readdir(entries));)
        if (fnmatch(pattern, entry->d_name, 0) == 0) unlinkat(dirfd(entries), entry->d_name, 0);
    closedir(entries);
}

bool shelf_clear(const char *folder, struct error *err)
{
    struct listing listing;
    if (!list(folder, &listing, err)) return false;
    bool cleared = true;
    for (size_t i = 0; cleared && i < listing.count; i++) {
        char path[PATH_MAX];
        shelf_path(folder, listing.steps[i], path);
        cleared = unlink(path) == 0 ||
                  error_fail(err, "cannot delete %s: %s; choose another --dir", path, strerror(errno));
    }
    free(listing.steps);
    remove_matching(folder, PREFIX "*" SUFFIX DAMAGED);
    return cleared;
}

void shelf_remove_partial_files(const char *folder)
{
    remove_matching(folder, PREFIX "*" SUFFIX ".*" DURABLE_FILE_SUFFIX);
    remove_matching(folder, MODEL_FILE ".*" DURABLE_FILE_SUFFIX);
    remove_matching(folder, METRICS_FILE ".*" DURABLE_FILE_SUFFIX);
}
