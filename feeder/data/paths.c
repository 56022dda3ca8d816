#include "feeder/data/paths.h"

#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "common/util.h"
#include "feeder/data/words.h"

enum { MAX_RANGE = 1000000 };

const char *path_join_into(struct path *path, const char *folder, const char *name)
{
    size_t start = name[0] == '/' ? 0 : strlen(folder), length = strlen(name);
    path->text[0] = '\0';
    if (start + length + 2 > sizeof path->text) return path->text;
    memcpy(path->text, folder, start);
    if (start > 0 && folder[start - 1] != '/') path->text[start++] = '/';
    memcpy(path->text + start, name, length + 1);
    return path->text;
}

struct path path_join(const char *folder, const char *name)
{
    struct path path;
    path_join_into(&path, folder, name);
    return path;
}

struct path path_parent(const char *path)
{
    const char *name = path_name(path);
    if (strcmp(name, ".") == 0 || strcmp(name, "..") == 0) return path_join(path, "..");
    struct path parent = {"."};
    size_t length = (size_t)(name - path);
    if (length > 0) copy_text(parent.text, MIN_OF(MAX_OF(length, 2), sizeof parent.text), path);
    return parent;
}

const char *path_name(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? slash + 1 : path;
}

bool path_is_folder(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISDIR(status.st_mode);
}

bool path_is_file(const char *path)
{
    struct stat status;
    return stat(path, &status) == 0 && S_ISREG(status.st_mode);
}

bool has_extension(const char *name, const char *extensions)
{
    const char *dot = strrchr(name, '.');
    return dot && is_one_of(dot + 1, extensions);
}

bool has_image_extension(const char *name)
{
    return has_extension(name, "jpeg jpg png webp bmp jpe jfif gif tif tiff heic heif avif jxl jp2 ppm pgm");
}

bool is_list_name(const char *name)
{
    return has_extension(name, "txt csv tsv lst list jsonl") && !strcasestr(path_name(name), "submission");
}

bool is_litter(const char *name)
{
    return name[0] == '.' || is_one_of(name, "__MACOSX __pycache__ @eaDir lost+found $RECYCLE.BIN");
}

bool is_image_folder_name(const char *name)
{
    return is_one_of(name, "img imgs JPEGImages") || strncasecmp(name, "images", strlen("images")) == 0;
}

struct path path_stem(const char *path)
{
    struct path stem = path_join("", path_name(path));
    char *dot = strrchr(stem.text, '.');
    if (dot) *dot = '\0';
    return stem;
}

struct path shell_word(const char *text)
{
    static const char plain[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_-.,/:+=@";
    if (text[0] && !text[strspn(text, plain)]) return path_join("", text);
    struct path word = {"'"};
    for (; *text; text++) append_text(word.text, sizeof word.text, *text == '\'' ? "'\\'%c" : "%c", *text);
    append_text(word.text, sizeof word.text, "'");
    return word;
}

static bool add_matches(const char *pattern, struct names *paths, struct error *err)
{
    glob_t found = {0};
    bool ok = true;
    if (glob(pattern, GLOB_BRACE, NULL, &found) == 0)
        for (size_t i = 0; ok && i < found.gl_pathc; i++) ok = names_add(paths, found.gl_pathv[i], err);
    globfree(&found);
    return ok;
}

bool path_expand(const char *pattern, struct names *paths, struct error *err)
{
    const char *open = strchr(pattern, '{');
    char first[10], last[10];
    int length = 0;
    if (!open || sscanf(open, "{%9[0-9]..%9[0-9]}%n", first, last, &length) != 2 || length == 0)
        return add_matches(pattern, paths, err);
    long from = strtol(first, NULL, 10), to = MIN_OF(strtol(last, NULL, 10), from + MAX_RANGE);
    for (long number = from; number <= to; number++) {
        char one[PATH_MAX + 16];
        snprintf(one, sizeof one, "%.*s%0*ld%s", (int)(open - pattern), pattern, (int)strlen(first), number,
                 open + length);
        size_t before = paths->count;
        if (!add_matches(one, paths, err)) return false;
        if (paths->count == before)
            return error_usage(err, "%s does not exist; fetch it or narrow the range", one);
    }
    return true;
}
