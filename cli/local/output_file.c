#include "cli/local/output_file.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "ps/run/run_files.h"

enum { BLOCK_BYTES = 1 << 16 };

bool error_output_exists(struct error *err, const char *path)
{
    return error_usage(err, "%s exists and holds something else; give another --out, or --overwrite", path);
}

bool output_spare_input(const char *path, const char *input, struct error *err)
{
    struct stat source, target;
    if (stat(path, &target) != 0)
        return errno == ENOENT || errno == ENOTDIR || error_writing(err, path, errno);
    if (stat(input, &source) != 0) return errno == ENOENT || error_reading(err, input, errno);
    return source.st_dev != target.st_dev || source.st_ino != target.st_ino ||
           error_usage(err, "%s is a file that this command reads; give another --out", path);
}

/* Before anything is written. Some file systems have no permissions to set. */
static void keep_permissions(int file, const struct stat *old)
{
    bool same_group = fchown(file, (uid_t)-1, old->st_gid) == 0;
    fchmod(file, (old->st_mode & (same_group ? 0777 : 0707)) | S_IRUSR | S_IWUSR);
}

bool output_begin(struct durable_file *file, const char *path, struct error *err)
{
    struct stat status;
    *file = (struct durable_file){0};
    bool exists = stat(path, &status) == 0;
    if (!exists && errno != ENOENT) return error_writing(err, path, errno);
    if (exists && !S_ISREG(status.st_mode))
        return error_usage(err, "%s is not a plain file; give another --out", path);
    if (!run_files_spare(path, err) || !durable_file_begin(file, path, err)) return false;
    if (exists) keep_permissions(fileno(file->stream), &status);
    return true;
}

/* False, with errno set, if either cannot be read. */
static bool compare_files(const char *const paths[2], bool *equal)
{
    static char blocks[2][BLOCK_BYTES];
    FILE *first = fopen(paths[0], "rbe");
    FILE *second = first ? fopen(paths[1], "rbe") : NULL;
    bool readable = second != NULL;
    *equal = true;
    for (size_t bytes = BLOCK_BYTES; readable && *equal && bytes == BLOCK_BYTES;) {
        bytes = fread(blocks[0], 1, BLOCK_BYTES, first);
        *equal =
            fread(blocks[1], 1, BLOCK_BYTES, second) == bytes && memcmp(blocks[0], blocks[1], bytes) == 0;
        readable = !ferror(first) && !ferror(second);
    }
    int number = errno;
    if (first) fclose(first);
    if (second) fclose(second);
    errno = number;
    return readable;
}

static bool replaces_nothing(const struct durable_file *file, struct error *err)
{
    struct stat status;
    bool equal = false;
    if (lstat(file->path, &status) != 0) return errno == ENOENT || error_writing(err, file->path, errno);
    if (!compare_files((const char *[]){file->path, file->temporary}, &equal))
        return error_reading(err, file->path, errno);
    return equal || error_output_exists(err, file->path);
}

bool output_check(struct durable_file *file, bool overwrite, struct error *err)
{
    if (durable_file_sync(file, err) && (overwrite || replaces_nothing(file, err))) return true;
    durable_file_discard(file);
    return false;
}

bool output_finish(struct durable_file *file, bool overwrite, struct error *err)
{
    return output_check(file, overwrite, err) && durable_file_finish(file, err);
}
