#include "feeder/data/read.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include "common/host.h"
#include "common/util.h"
#include "feeder/data/shards.h"

enum { INFLATE_BYTES = 1 << 20, CHECKED_FROM_BYTES = 64 << 20 };

/* Without blocking, in case a pipe has taken a file's place. */
static int open_for_reading(const char *path)
{
    return open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
}

size_t read_start(const char *path, uint8_t *to, size_t size, bool *gzipped)
{
    gzFile file = gzopen(path, "rbe");
    int got = file ? gzread(file, to, (unsigned)size) : 0;
    *gzipped = file && !gzdirect(file);
    if (file) gzclose(file);
    return (size_t)MAX_OF(got, 0);
}

static bool inflate_all(struct data_source *source, gzFile file, struct error *err)
{
    size_t capacity = 0;
    for (int got = INFLATE_BYTES; got == INFLATE_BYTES; source->memory_bytes += (size_t)MAX_OF(got, 0)) {
        size_t needed = source->memory_bytes + INFLATE_BYTES + SLACK_BYTES;
        if (needed > capacity && needed > CHECKED_FROM_BYTES && host_available_memory() < needed)
            return error_fail(
                err,
                "%s does not fit in memory; free some, or if it is a gzipped shard, gunzip it so "
                "that it can be read in place",
                source->path);
        if (!array_reserve(&source->memory, &capacity, needed, 1, err)) return false;
        got = gzread(file, source->memory + source->memory_bytes, INFLATE_BYTES);
    }
    int status;
    gzerror(file, &status);
    if (status == Z_ERRNO)
        return error_fail(err, "cannot read %s (%s); check the disk", source->path, strerror(errno));
    return status == Z_OK || error_fail(err, "%s is cut short or corrupt; fetch it again", source->path);
}

bool read_into_memory(struct data_source *source, struct error *err)
{
    gzFile file = gzopen(source->path, "rbe");
    if (!file)
        return error_usage(err, "cannot read %s (%s); check the path and its permissions", source->path,
                           strerror(errno));
    gzbuffer(file, INFLATE_BYTES / 8);
    bool ok = inflate_all(source, file, err);
    gzclose(file);
    return ok;
}

bool read_range(int file, uint64_t offset, size_t size, uint8_t *to, struct error *err)
{
    for (size_t done = 0; done < size;) {
        ssize_t got = pread(file, to + done, size - done, (off_t)(offset + done));
        if (got == 0) return error_fail(err, "it has become shorter since it was indexed");
        if (got < 0 && errno != EINTR) return error_fail(err, "%s", strerror(errno));
        done += (size_t)MAX_OF(got, 0);
    }
    return true;
}

static bool read_from_disk(const struct sample_set *set, const struct sample *sample, uint8_t *to,
                           struct error *err)
{
    int file = open_for_reading(sample_path(set, sample).text);
    if (file < 0) return error_fail(err, "%s", strerror(errno));
    struct stat status;
    bool changed = set->sources[sample->source].kind == SOURCE_FOLDER && fstat(file, &status) == 0 &&
                   status.st_size != sample->size;
    bool ok = changed ? error_fail(err, "its size has changed since it was indexed")
                      : read_range(file, sample->offset, sample->size, to, err);
    close(file);
    return ok;
}

enum outcome sample_read(const struct sample_set *set, const struct sample *sample, struct scratch *scratch,
                         struct bytes *bytes, struct error *err)
{
    const struct data_source *source = &set->sources[sample->source];
    if (sample->size == 0) return outcome_damaged(err, "the file is empty, or a link to nothing");
    if (sample->size > MAX_SAMPLE_BYTES) return outcome_damaged(err, "the file is larger than 1 GiB");
    if (source->memory) {
        *bytes = (struct bytes){source->memory + sample->offset, sample->size};
    } else {
        uint8_t *to = scratch_reserve(scratch, sample->size, err);
        if (!to || !read_from_disk(set, sample, to, err)) return OUTCOME_FAILED;
        *bytes = (struct bytes){to, sample->size};
    }
    return source->kind == SOURCE_TFRECORD ? tfrecord_image(*bytes, bytes, err) : OUTCOME_OK;
}

void sample_read_ahead(const struct sample_set *set, const struct sample *sample)
{
    if (set->sources[sample->source].memory || sample->size == 0 || sample->size > MAX_SAMPLE_BYTES) return;
    int file = open_for_reading(sample_path(set, sample).text);
    if (file < 0) return;
    posix_fadvise(file, (off_t)sample->offset, sample->size, POSIX_FADV_WILLNEED);
    close(file);
}
