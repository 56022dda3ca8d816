#include "feeder/data/read.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>
#include <zlib.h>

#include "common/host.h"
#include "common/util.h"
#include "feeder/data/disk.h"
#include "feeder/data/shard.h"

enum { INFLATE_BYTES = 1 << 20, INPUT_BYTES = 1 << 14, CHECKED_FROM_BYTES = 64 << 20 };
enum { READ_TRIES = 4, READ_PAUSE_MICROSECONDS = 300000 };
enum { GZIP_MAGIC = 0x1f8b, DETECT_HEADER = 32, TFRECORD_HEAD_BYTES = 12 };

/* A file's bytes, inflated if they are in gzip's or zlib's format. */
struct stream {
    FILE *file;
    bool compressed;
    int status; /* Z_STREAM_END where a gzip member has just ended. */
    z_stream zlib;
    uint8_t input[INPUT_BYTES];
};

static size_t stream_read(struct stream *stream, uint8_t *to, size_t size)
{
    if (!stream->compressed) return fread(to, 1, size, stream->file);
    z_stream *zlib = &stream->zlib;
    zlib->next_out = to;
    zlib->avail_out = (uInt)size;
    while (zlib->avail_out > 0 && (stream->status == Z_OK || stream->status == Z_STREAM_END)) {
        if (zlib->avail_in == 0) {
            zlib->next_in = stream->input;
            zlib->avail_in = (uInt)fread(stream->input, 1, sizeof stream->input, stream->file);
        }
        /* Another member may follow, or padding. */
        if (stream->status == Z_STREAM_END && (zlib->avail_in == 0 || zlib->next_in[0] != GZIP_MAGIC >> 8))
            break;
        if (stream->status == Z_STREAM_END) inflateReset(zlib);
        stream->status = inflate(zlib, Z_NO_FLUSH);
    }
    return size - zlib->avail_out;
}

static bool stream_open(struct stream *stream, const char *path)
{
    *stream = (struct stream){.file = fopen(path, "rbe")};
    if (!stream->file) return false;
    uint8_t head[TFRECORD_HEAD_BYTES] = {0};
    struct bytes start = {head, stream_read(stream, head, sizeof head)};
    rewind(stream->file);
    /* A record's length may look like either format's first bytes. Only TFRecord files come in zlib's. */
    bool gzip = big16(head) == GZIP_MAGIC;
    if (tfrecord_is_recognised(start) || !(gzip || (head[0] & 0x0f) == Z_DEFLATED)) return true;
    stream->compressed = true;
    stream->status = inflateInit2(&stream->zlib, MAX_WBITS + DETECT_HEADER);
    if (gzip) return true;
    start.size = stream_read(stream, head, sizeof head);
    stream->compressed = tfrecord_is_recognised(start);
    stream->status = inflateReset(&stream->zlib);
    stream->zlib.avail_in = 0;
    rewind(stream->file);
    return true;
}

static void stream_close(struct stream *stream)
{
    inflateEnd(&stream->zlib);
    if (stream->file) fclose(stream->file);
}

size_t read_start(const char *path, uint8_t *to, size_t size, bool *compressed)
{
    struct stream stream;
    size_t got = stream_open(&stream, path) ? stream_read(&stream, to, size) : 0;
    *compressed = stream.compressed;
    stream_close(&stream);
    return got;
}

static bool read_all(struct data_source *source, struct stream *stream, struct error *err)
{
    size_t capacity = 0;
    for (size_t got = INFLATE_BYTES; got == INFLATE_BYTES; source->memory_bytes += got) {
        size_t needed = source->memory_bytes + INFLATE_BYTES + SLACK_BYTES;
        if (needed > capacity && needed > CHECKED_FROM_BYTES && host_available_memory() < needed)
            return error_fail(
                err,
                "%s does not fit in memory; free some, or if it is a gzipped shard, gunzip it so "
                "that it can be read in place",
                source->path);
        if (!array_reserve(&source->memory, &capacity, needed, 1, err)) return false;
        got = stream_read(stream, source->memory + source->memory_bytes, INFLATE_BYTES);
    }
    if (ferror(stream->file))
        return error_fail(err, "cannot read %s (%s); check the disk", source->path, strerror(errno));
    return !stream->compressed || stream->status == Z_STREAM_END ||
           error_fail(err, "%s is cut short or corrupt; fetch it again", source->path);
}

bool read_into_memory(struct data_source *source, struct error *err)
{
    struct stream stream;
    bool ok = stream_open(&stream, source->path)
                  ? read_all(source, &stream, err)
                  : error_usage(err, "cannot read %s (%s); check the path and its permissions", source->path,
                                strerror(errno));
    stream_close(&stream);
    return ok;
}

static bool read_from_disk(const struct sample_set *set, const struct sample *sample, size_t offset,
                           size_t size, uint8_t *to, struct error *err)
{
    int file = open_for_reading(sample_path(set, sample).text);
    if (file < 0) return error_fail(err, "%s", strerror(errno));
    struct stat status;
    bool changed = set->sources[sample->source].kind == SOURCE_FOLDER && fstat(file, &status) == 0 &&
                   status.st_size != sample->size;
    bool ok = changed ? error_fail(err, "its size has changed since it was indexed")
                      : read_range(file, sample->offset + offset, size, to, err);
    close(file);
    return ok;
}

enum outcome sample_read_part(const struct sample_set *set, const struct sample *sample, size_t offset,
                              size_t size, struct scratch *scratch, struct bytes *bytes, struct error *err)
{
    const struct data_source *source = &set->sources[sample->source];
    if (sample->size == 0) return outcome_damaged(err, "the file is empty, or a link to nothing");
    if (sample->size > MAX_SAMPLE_BYTES) return outcome_damaged(err, "the file is larger than 1 GiB");
    if (source->memory) {
        *bytes = (struct bytes){source->memory + sample->offset + offset, size};
    } else {
        uint8_t *to = scratch_reserve(scratch, size, err);
        if (!to || !read_from_disk(set, sample, offset, size, to, err)) return OUTCOME_FAILED;
        *bytes = (struct bytes){to, size};
    }
    return OUTCOME_OK;
}

enum outcome sample_read(const struct sample_set *set, const struct sample *sample, struct scratch *scratch,
                         struct bytes *bytes, struct error *err)
{
    enum outcome outcome = sample_read_part(set, sample, 0, sample->size, scratch, bytes, err);
    bool framed = outcome == OUTCOME_OK && set->sources[sample->source].kind == SOURCE_TFRECORD;
    return framed ? tfrecord_image(*bytes, bytes, err) : outcome;
}

bool read_again_after_pause(const struct sample_set *set, const struct sample *sample, int tries,
                            struct error *err)
{
    if (tries >= READ_TRIES)
        return error_fail(err, "cannot read %s (%s); check the disk and its permissions",
                          sample_title(set, sample).text, err->message);
    usleep(READ_PAUSE_MICROSECONDS);
    return true;
}

void sample_read_ahead(const struct sample_set *set, const struct sample *sample)
{
    if (set->sources[sample->source].memory || sample->size == 0 || sample->size > MAX_SAMPLE_BYTES) return;
    int file = open_for_reading(sample_path(set, sample).text);
    if (file < 0) return;
    posix_fadvise(file, (off_t)sample->offset, sample->size, POSIX_FADV_WILLNEED);
    close(file);
}
