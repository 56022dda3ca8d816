#include "feeder/data/paths.h"

#include <ctype.h>
#include <glob.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "common/util.h"

enum { MAX_RANGE = 1000000 };

struct path path_join(const char *folder, const char *name)
{
    struct path path;
    size_t start = name[0] == '/' ? 0 : strlen(folder), length = strlen(name);
    if (start + length + 2 > sizeof path.text) return (struct path){""};
    memcpy(path.text, folder, start);
    if (start > 0 && folder[start - 1] != '/') path.text[start++] = '/';
    memcpy(path.text + start, name, length + 1);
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

static bool is_among(const char *word, size_t length, const char *words)
{
    for (size_t size; (size = strcspn(words, " ")) > 0; words += size + (words[size] == ' '))
        if (size == length && strncasecmp(word, words, size) == 0) return true;
    return false;
}

bool has_extension(const char *name, const char *extensions)
{
    const char *dot = strrchr(name, '.');
    return dot && is_among(dot + 1, strlen(dot + 1), extensions);
}

bool has_image_extension(const char *name)
{
    return has_extension(name, "jpeg jpg png webp bmp jpe jfif gif tif tiff heic heif avif jxl jp2 ppm pgm");
}

bool is_list_name(const char *name)
{
    return has_extension(name, "txt csv tsv lst list") && !strcasestr(path_name(name), "submission");
}

bool is_litter(const char *name)
{
    return name[0] == '.' ||
           is_among(name, strlen(name), "__MACOSX __pycache__ @eaDir lost+found $RECYCLE.BIN");
}

static enum split_hint word_hint(const char *word, size_t length)
{
    if (is_among(word, length, "train training trainval")) return HINT_TRAIN;
    if (is_among(word, length, "val valid validation")) return HINT_VAL;
    return is_among(word, length, "test testing") ? HINT_TEST : HINT_NONE;
}

enum split_hint file_split_hint(const char *name)
{
    enum split_hint last = strcasestr(name, "t10k") ? HINT_TEST : HINT_NONE;
    /* The last word decides, since a data set's own name comes first. A capital may begin a word. */
    for (size_t length; *name; name += MAX_OF(length, 1)) {
        for (length = 0; isalpha((unsigned char)name[length]); length++)
            if (length > 0 && islower((unsigned char)name[length - 1]) &&
                isupper((unsigned char)name[length]))
                break;
        if (word_hint(name, length) != HINT_NONE) last = word_hint(name, length);
    }
    return last;
}

enum split_hint folder_split_hint(const char *name)
{
    return word_hint(name, strlen(name));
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
