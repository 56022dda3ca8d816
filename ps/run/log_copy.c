#include "ps/run/log_copy.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/durable_file.h"
#include "ps/run/claim.h"
#include "ps/run/side_files.h"

#define HEIR_MARK ".inherited"

struct path {
    char text[PATH_MAX + 64];
};

static struct path path_in(const char *folder, const char *name)
{
    struct path path;
    snprintf(path.text, sizeof path.text, "%s/%s", folder, name);
    return path;
}

/* Both succeed where there is no such file. */

static bool move(const char *folder, const char *name, const char *new_name, struct error *err)
{
    struct path to = path_in(folder, new_name);
    return rename(path_in(folder, name).text, to.text) == 0 || errno == ENOENT ||
           error_writing(err, to.text, errno);
}

static bool discard(const char *folder, const char *name, struct error *err)
{
    return side_file_write(folder, name, "", false, err);
}

static bool read_block(const char *folder, const char *name, uint64_t offset, void *room, size_t *bytes)
{
    int file = open(path_in(folder, name).text, O_RDONLY | O_CLOEXEC);
    ssize_t count = file < 0 ? -1 : pread(file, room, *bytes, (off_t)offset);
    if (file >= 0) close(file);
    *bytes = (size_t)count;
    return count >= 0;
}

bool log_copy_read(const char *folder, uint64_t offset, void *room, size_t *bytes)
{
    return read_block(folder, METRICS_FILE, offset, room, bytes);
}

bool log_copy_lend(const char *folder, uint64_t offset, void *room, size_t *bytes)
{
    const char *name = side_file_is_absent(folder, METRICS_FILE) ? LOG_COPY_FILE : METRICS_FILE;
    if (!side_file_is_absent(folder, name)) return read_block(folder, name, offset, room, bytes);
    *bytes = 0;
    return true;
}

bool log_copy_write(const char *folder, bool *is_partial, uint64_t offset, const void *text, size_t bytes,
                    bool is_end, struct error *err)
{
    *is_partial |= offset == 0;
    struct path path = path_in(folder, *is_partial ? LOG_COPY_FILE DURABLE_FILE_SUFFIX : LOG_COPY_FILE);
    int file = open(path.text, O_WRONLY | O_CLOEXEC | (offset ? 0 : O_CREAT | O_TRUNC), 0666);
    if (file < 0) return error_writing(err, path.text, errno);
    off_t end = lseek(file, 0, SEEK_END);
    bool written =
        end == (off_t)offset
            ? !bytes || append_whole(file, &end, text, bytes) || error_writing(err, path.text, errno)
            : error_fail(err, "%s has been changed by another program", path.text);
    close(file);
    if (!written || !is_end || !*is_partial) return written;
    *is_partial = false;
    return move(folder, LOG_COPY_FILE DURABLE_FILE_SUFFIX, LOG_COPY_FILE, err);
}

bool log_copy_promote(const char *folder, bool is_heir, struct error *err)
{
    if (!is_heir && !discard(folder, HEIR_MARK, err)) return false;
    return !side_file_is_absent(folder, METRICS_FILE) ||
           ((!is_heir ||
             side_file_write(folder, HEIR_MARK, "This folder's server became the chief.\n", false, err)) &&
            move(folder, LOG_COPY_FILE, METRICS_FILE, err));
}

bool log_copy_demote(const char *folder, struct error *err)
{
    return move(folder, METRICS_FILE, LOG_COPY_FILE, err) && discard(folder, STATUS_FILE, err) &&
           discard(folder, HEIR_MARK, err);
}

bool log_copy_is_left_by_heir(const char *folder)
{
    return !side_file_is_absent(folder, HEIR_MARK) && !claim_is_held(folder);
}
