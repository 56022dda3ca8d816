#include "ps/run/side_files.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/durable_file.h"

bool side_file_read(const char *folder, const char *name, char **text, struct error *err)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    *text = NULL;
    FILE *file = fopen(path, "re");
    if (!file) return errno == ENOENT || error_reading(err, path, errno);
    struct stat status;
    bool sized = fstat(fileno(file), &status) == 0;
    bool too_large = sized && status.st_size > MAX_SIDE_FILE_BYTES;
    char *content = sized && !too_large ? malloc((size_t)status.st_size + 1) : NULL;
    if (content) content[fread(content, 1, (size_t)status.st_size, file)] = '\0';
    if (too_large)
        error_fail(err, "%s is too large to be Belfry's; move it away", path);
    else if (!content || ferror(file))
        error_reading(err, path, errno);
    else
        *text = content;
    if (!*text) free(content);
    fclose(file);
    return *text != NULL;
}

bool side_file_read_json(const char *folder, const char *name, json_t **value, struct error *err)
{
    char *text = NULL;
    bool read = side_file_read(folder, name, &text, err);
    *value = text ? json_loads(text, 0, NULL) : NULL;
    free(text);
    return read;
}

bool path_is_absent(const char *path)
{
    return access(path, F_OK) != 0 && errno == ENOENT;
}

bool side_file_is_absent(const char *folder, const char *name)
{
    char path[PATH_MAX + NAME_MAX];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    return path_is_absent(path);
}

bool side_file_write(const char *folder, const char *name, const char *text, bool durable, struct error *err)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    if (!*text) return unlink(path) == 0 || errno == ENOENT || error_writing(err, path, errno);
    struct durable_file file;
    if (!durable_file_begin(&file, path, err)) return false;
    fputs(text, file.stream);
    if (durable) return durable_file_finish(&file, err);
    bool written = fflush(file.stream) == 0 && !ferror(file.stream) && rename(file.temporary, path) == 0;
    if (!written) error_writing(err, path, errno);
    durable_file_discard(&file);
    return written;
}

uint64_t side_file_digest(const char *text, const char *key)
{
    char quoted[32];
    int length = snprintf(quoted, sizeof quoted, "\"%s\":", key);
    const char *value = text ? strstr(text, quoted) : NULL;
    return value ? strtoull(value + length + strspn(value + length, " \""), NULL, 16) : 0;
}
