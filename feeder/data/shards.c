#include "feeder/data/shards.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/host.h"
#include "common/log.h"
#include "common/parallel.h"
#include "common/util.h"
#include "feeder/data/index_cache.h"
#include "feeder/data/read.h"
#include "feeder/data/several_labels.h"
#include "feeder/data/shard.h"

enum { MAX_SCAN_THREADS = 16, ANNOUNCE_AFTER_SECONDS = 3 };

struct scan {
    struct shard *shards;
    size_t count;
    double started;
    atomic_flag announced;
};

static bool scan_contents(struct shard *shard, struct error *err)
{
    if (shard->size == 0)
        return error_fail(err, "%s is empty; fetch it again, or remove it", shard->source.path);
    bool ok = shard->source.kind == SOURCE_TAR ? tar_scan(shard, err) : tfrecord_scan(shard, err);
    scratch_free(&shard->window);
    return ok;
}

static bool index_in_place(struct shard *shard, struct error *err)
{
    const char *path = shard->source.path;
    struct stat status;
    shard->file = open(path, O_RDONLY | O_CLOEXEC);
    bool ok = (shard->file >= 0 && fstat(shard->file, &status) == 0) ||
              error_usage(err, "cannot read %s (%s); check its permissions", path, strerror(errno));
    if (ok) shard->size = (uint64_t)status.st_size;
    if (ok && !index_cache_load(path, &status, &shard->index, &shard->index_bytes)) {
        ok = scan_contents(shard, err);
        if (ok) index_cache_store(path, &status, shard->index, shard->index_bytes);
    }
    if (shard->file >= 0) close(shard->file);
    return ok;
}

static bool index_one(void *context, int thread, size_t number, struct error *err)
{
    (void)thread;
    struct scan *scan = context;
    if (monotonic_seconds() - scan->started > ANNOUNCE_AFTER_SECONDS &&
        !atomic_flag_test_and_set(&scan->announced))
        log_info("indexing %zu shards; later starts take the index from the cache folder", scan->count);
    struct shard *shard = &scan->shards[number];
    uint8_t first;
    bool compressed;
    read_start(shard->source.path, &first, 1, &compressed);
    if (!compressed) return index_in_place(shard, err);
    /* A compressed stream cannot be read out of order. */
    if (!read_into_memory(&shard->source, err)) return false;
    shard->size = shard->source.memory_bytes;
    return scan_contents(shard, err);
}

static const char *take_name(const uint8_t **at, const uint8_t *end)
{
    const uint8_t *name = *at, *stop = memchr(name, '\0', (size_t)(end - name));
    if (stop) *at = stop + 1;
    return stop ? (const char *)name : NULL;
}

static bool find_label(struct sample_set *set, const struct shard *shard, const struct shard_entry *entry,
                       const char *name, const char *class_name, int32_t *label, struct error *err)
{
    const char *path = shard->source.path;
    if (!entry->flags && !class_name[0]) return true;
    *label = 0;
    if (set->ignores_labels) return true;
    /* TFDS hides a test split's labels behind -1. */
    set->lacks_labels = set->count == 0 && (entry->flags == ENTRY_UNLABELLED || entry->number == -1);
    if (entry->flags & ENTRY_SEVERAL_LABELS)
        return refuse_several_outside_table(
            err, "%s: the record at byte %" PRIu64 " has a list for its label", path, entry->offset);
    if (entry->flags != ENTRY_UNLABELLED)
        return samples_add_label(set, class_name[0] ? class_name : NULL,
                                 entry->flags & ENTRY_NUMBERED ? entry->number : NO_NUMBER, path, 0, label,
                                 err);
    if (shard->source.kind == SOURCE_TAR)
        return error_usage(err,
                           "%s has no .cls or .json label for %s; if it is an archive of folders and no "
                           "WebDataset shard, unpack it",
                           path, name);
    return error_usage(
        err, "%s: the record at byte %" PRIu64 " has no label; write the feature image/class/label, or label",
        path, entry->offset);
}

static bool merge(struct sample_set *set, struct shard *shard, struct error *err)
{
    const char *path = shard->source.path;
    struct data_source *source = samples_add_source(set, shard->source.kind, path, err);
    if (!source) return false;
    source->memory = shard->source.memory;
    source->memory_bytes = shard->source.memory_bytes;
    shard->source.memory = NULL;
    if (shard->index_bytes == 0) return true;

    struct shard_entry entry;
    for (const uint8_t *at = shard->index, *end = at + shard->index_bytes;
         (size_t)(end - at) > sizeof entry;) {
        memcpy(&entry, at, sizeof entry);
        at += sizeof entry;
        const char *name = take_name(&at, end), *class_name = take_name(&at, end);
        if (!name || !class_name) break;
        int32_t label = NO_LABEL;
        if (!find_label(set, shard, &entry, name, class_name, &label, err)) return false;
        if (!samples_add(set, name, entry.offset, entry.size, label, err)) return false;
        set->set_aside += entry.split > HINT_TRAIN;
        set->usually_from_one |= (entry.flags & ENTRY_FROM_ONE) != 0;
    }
    return true;
}

bool shards_index(struct sample_set *set, enum source_kind kind, const struct names *paths, struct error *err)
{
    struct scan scan = {.count = paths->count, .started = monotonic_seconds(), .announced = ATOMIC_FLAG_INIT};
    scan.shards = calloc(scan.count, sizeof *scan.shards);
    if (!scan.shards) return error_fail(err, "no memory for %zu shards; free some memory", scan.count);
    for (size_t i = 0; i < scan.count; i++)
        scan.shards[i].source = (struct data_source){.kind = kind, .path = paths->items[i]};
    int threads = host_cpu_count();
    bool ok = parallel_for(MIN_OF(threads, MAX_SCAN_THREADS), scan.count, index_one, &scan, err);
    for (size_t i = 0; i < scan.count; i++) {
        ok = ok && merge(set, &scan.shards[i], err);
        free(scan.shards[i].index);
        free(scan.shards[i].source.memory);
    }
    free(scan.shards);
    return ok;
}
