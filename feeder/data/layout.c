#include "feeder/data/layout.h"

#include <errno.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/util.h"
#include "feeder/data/arrays.h"
#include "feeder/data/folders.h"
#include "feeder/data/list.h"
#include "feeder/data/read.h"
#include "feeder/data/shards.h"

enum { MAX_DEPTH = 4, MAX_TRIED_LISTS = 16, NAMED_ENTRIES = 3 };

static const char what_works[] =
    "give a folder of class folders, a list of paths and labels, TFRecord or WebDataset "
    "shards, or IDX or CIFAR binary files";

/* Paths of one format, by the split that their names suggest. */
struct groups {
    struct names of[HINT_COUNT];
};

static bool find_in_folder(struct layout *layout, const char *folder, int depth, struct error *err);

static bool locate(struct location *location, enum format format, const char *path, struct error *err)
{
    location->format = format;
    return names_add(&location->paths, path, err);
}

static void groups_free(struct groups *groups)
{
    for (int hint = 0; hint < HINT_COUNT; hint++) names_free(&groups->of[hint]);
}

static void take_group(struct location *location, enum format format, struct groups *groups,
                       enum split_hint first, enum split_hint second)
{
    enum split_hint hint = groups->of[first].count ? first : second;
    if (groups->of[hint].count == 0) return;
    *location = (struct location){format, groups->of[hint], hint};
    groups->of[hint] = (struct names){0};
}

static void take_groups(struct layout *layout, enum format format, struct groups *groups)
{
    take_group(&layout->main, format, groups, HINT_TRAIN, HINT_NONE);
    take_group(layout->main.format ? &layout->val : &layout->main, format, groups,
               layout->prefers_test ? HINT_TEST : HINT_VAL, HINT_TEST);
}

static enum format packed_format(const char *path)
{
    uint8_t block[TAR_BLOCK_BYTES];
    bool gzipped;
    struct bytes start = {block, read_start(path, block, sizeof block, &gzipped)};
    if (tfrecord_is_recognised(start))
        return strstr(path_name(path), "tfevents") ? FORMAT_NONE : FORMAT_TFRECORD;
    if (tar_is_recognised(start)) return FORMAT_TAR;
    if (cifar_is_recognised(path)) return FORMAT_CIFAR;
    if (idx_is_recognised(start)) return FORMAT_IDX;
    /* A shard that is empty or broken must be reported, not passed over. */
    if (has_extension(path, "tar")) return FORMAT_TAR;
    const char *of = strstr(path_name(path), "-of-");
    bool numbered = of && of[4] && !of[4 + strspn(of + 4, "0123456789")];
    return numbered || has_extension(path, "tfrecord tfrecords tfrec") ? FORMAT_TFRECORD : FORMAT_NONE;
}

/* Downloaders often leave X.gz beside X. */
static bool is_unpacked_already(const char *path)
{
    struct path plain = path_join("", path);
    if (!has_extension(plain.text, "gz")) return false;
    *strrchr(plain.text, '.') = '\0';
    return path_is_file(plain.text);
}

static bool find_packed(struct layout *layout, const char *folder, const struct names *files,
                        struct error *err)
{
    struct groups groups[FORMAT_COUNT] = {0};
    bool ok = true;
    for (size_t i = 0; ok && i < files->count; i++) {
        struct path path = path_join(folder, files->items[i]);
        if (has_extension(path.text, "txt xml json csv cls") || is_unpacked_already(path.text)) continue;
        enum format format = packed_format(path.text);
        ok = !format || names_add(&groups[format].of[file_split_hint(path_name(path.text))], path.text, err);
    }
    /* Tars last: one may be the archive that the other files came from. */
    static const enum format preferred[] = {FORMAT_TFRECORD, FORMAT_IDX, FORMAT_CIFAR, FORMAT_TAR};
    for (size_t i = 0; i < COUNT_OF(preferred); i++) {
        if (!layout->main.format) take_groups(layout, preferred[i], &groups[preferred[i]]);
        groups_free(&groups[preferred[i]]);
    }
    return ok;
}

static bool find_lists(struct groups *lists, const char *folder, const struct listing *listing,
                       struct error *err)
{
    int tried = 0;
    for (size_t i = 0; i < listing->others.count; i++) {
        const char *name = listing->others.items[i];
        enum split_hint hint = file_split_hint(name);
        if (!is_list_name(name) || lists->of[hint].count || (hint == HINT_NONE && tried++ >= MAX_TRIED_LISTS))
            continue;
        struct path path = path_join(folder, name);
        if (list_is_recognised(path.text, NULL) && !names_add(&lists->of[hint], path.text, err)) return false;
    }
    return true;
}

/* The folder of each split, or none where "train" is a class like its neighbours. */
static bool find_split_folders(const char *folder, const struct listing *listing,
                               const char *splits[HINT_COUNT])
{
    for (size_t i = listing->folders.count; i-- > 0;)
        splits[folder_split_hint(listing->folders.items[i])] = listing->folders.items[i];
    if (!splits[HINT_NONE]) return listing->folders.count > 0;
    if (!splits[HINT_TRAIN]) return false;
    return splits[HINT_VAL] || splits[HINT_TEST] ||
           !folder_has_images(path_join(folder, splits[HINT_TRAIN]).text, 0);
}

static bool find_split(struct location *location, const char *folder, const char *name, int depth,
                       struct error *err)
{
    if (!name) return true;
    struct layout inner = {0};
    bool ok = find_in_folder(&inner, path_join(folder, name).text, depth + 1, err);
    enum split_hint hint = folder_split_hint(name);
    struct location *found = hint != HINT_TRAIN && inner.val.format ? &inner.val : &inner.main;
    *location = (struct location){found->format, found->paths, hint};
    found->paths = (struct names){0};
    layout_free(&inner);
    return ok;
}

static bool find_splits(struct layout *layout, const char *folder, const char *splits[HINT_COUNT], int depth,
                        struct error *err)
{
    return find_split(&layout->main, folder, splits[HINT_TRAIN], depth, err) &&
           find_split(splits[HINT_TRAIN] ? &layout->val : &layout->main, folder,
                      splits[HINT_VAL] && !layout->prefers_test ? splits[HINT_VAL] : splits[HINT_TEST], depth,
                      err);
}

/* Counts up to two of them, and gives the first. */
static int count_image_folders(const char *folder, const struct listing *listing, struct path *first)
{
    int count = 0;
    for (size_t i = 0; count < 2 && i < listing->folders.count; i++) {
        struct path path = path_join(folder, listing->folders.items[i]);
        if (folder_has_images(path.text, MAX_DEPTH) && count++ == 0) *first = path;
    }
    return count;
}

static bool refuse_folder(const char *folder, const struct listing *listing, struct error *err)
{
    const struct names *files = &listing->others, *named = files->count ? files : &listing->folders;
    if (named->count == 0) return error_usage(err, "%s is empty; %s", folder, what_works);
    if (path_is_file(path_join(folder, "data_batch_1").text) || path_is_file(path_join(folder, "meta").text))
        return error_usage(err, "%s holds CIFAR's Python pickles; fetch its binary version instead", folder);
    char examples[256] = "";
    for (size_t i = 0, used = 0; i < MIN_OF(named->count, NAMED_ENTRIES); i++, used = strlen(examples))
        snprintf(examples + used, sizeof examples - used, "%s%s", i ? ", " : "", named->items[i]);
    return error_usage(err, "%s has no images, only %zu other file(s) and %zu folder(s), such as %s; %s",
                       folder, files->count, listing->folders.count, examples, what_works);
}

/* For a folder with neither splits nor several classes. `inner` is its one folder with images, or empty. */
static bool find_among_files(struct layout *layout, const char *folder, const struct listing *listing,
                             struct groups *lists, const char *inner, int depth, struct error *err)
{
    if (listing->images.count == 0 && !inner[0] && !find_packed(layout, folder, &listing->others, err))
        return false;
    /* An archive that has been unpacked is read from its folder. */
    if (layout->main.format == FORMAT_TAR && layout->main.paths.count == 1 && listing->folders.count == 1 &&
        has_extension(layout->main.paths.items[0], "gz tgz") && !layout->val.format)
        layout_free(layout);
    if (layout->main.format) return true;
    if (listing->images.count > 0) return locate(&layout->main, FORMAT_FLAT_FOLDER, folder, err);
    take_groups(layout, FORMAT_LIST, lists);
    if (layout->main.format) return true;
    if (inner[0] && (folder_has_images(inner, 0) || depth >= MAX_DEPTH))
        return locate(&layout->main, FORMAT_CLASS_FOLDERS, folder, err);
    if (inner[0]) return find_in_folder(layout, inner, depth + 1, err);
    struct error inner_err;
    if (listing->folders.count == 1 && depth < MAX_DEPTH &&
        find_in_folder(layout, path_join(folder, listing->folders.items[0]).text, depth + 1, &inner_err))
        return true;
    return refuse_folder(folder, listing, err);
}

static bool find_in_listing(struct layout *layout, const char *folder, const struct listing *listing,
                            struct groups *lists, int depth, struct error *err)
{
    if (lists->of[HINT_TRAIN].count && (lists->of[HINT_VAL].count || lists->of[HINT_TEST].count)) {
        take_groups(layout, FORMAT_LIST, lists);
        return true;
    }
    const char *splits[HINT_COUNT] = {0};
    if (depth < MAX_DEPTH && find_split_folders(folder, listing, splits))
        return find_splits(layout, folder, splits, depth, err);
    struct path inner = {""};
    if (count_image_folders(folder, listing, &inner) > 1)
        return locate(&layout->main, FORMAT_CLASS_FOLDERS, folder, err);
    return find_among_files(layout, folder, listing, lists, inner.text, depth, err);
}

static bool find_in_folder(struct layout *layout, const char *folder, int depth, struct error *err)
{
    static const char *const kaggle_places[] = {"ILSVRC/Data/CLS-LOC", "Data/CLS-LOC"};
    for (size_t i = 0; depth < MAX_DEPTH && i < COUNT_OF(kaggle_places); i++) {
        struct path place = path_join(folder, kaggle_places[i]);
        if (path_is_folder(place.text)) return find_in_folder(layout, place.text, depth + 1, err);
    }
    struct listing listing;
    struct groups lists = {0};
    bool ok = listing_read(&listing, folder, err) && find_lists(&lists, folder, &listing, err) &&
              find_in_listing(layout, folder, &listing, &lists, depth, err);
    groups_free(&lists);
    listing_free(&listing);
    return ok;
}

static bool find_in_file(struct layout *layout, const char *path, struct error *err)
{
    enum format format = packed_format(path);
    if (format) return locate(&layout->main, format, path, err);
    if (has_image_extension(path)) return error_usage(err, "%s is a single image; %s", path, what_works);
    if (has_extension(path, "zip 7z rar xz bz2 zst"))
        return error_usage(err, "%s is an archive; unpack it", path);
    uint8_t start[TAR_BLOCK_BYTES];
    bool gzipped;
    size_t size = read_start(path, start, sizeof start, &gzipped);
    bool utf16 = size >= 2 && (big16(start) == 0xfffe || big16(start) == 0xfeff);
    if (gzipped || (!utf16 && !is_list_name(path) && memchr(start, '\0', size)))
        return error_usage(err, "%s is a %s file of no known format; %s", path,
                           gzipped ? "gzipped" : "binary", what_works);
    return locate(&layout->main, FORMAT_LIST, path, err);
}

static bool find_by_pattern(struct layout *layout, const char *pattern, struct error *err)
{
    struct location *main = &layout->main;
    if (!path_expand(pattern, &main->paths, err)) return false;
    if (main->paths.count == 0) return error_usage(err, "no file matches %s; check the pattern", pattern);
    main->format = packed_format(main->paths.items[0]);
    for (size_t i = 0; i < main->paths.count; i++)
        if (!main->format || packed_format(main->paths.items[i]) != main->format)
            return error_usage(err, "%s matches %s; give a pattern that matches only shards of one format",
                               pattern, main->paths.items[i]);
    return true;
}

bool layout_find(struct layout *layout, const char *path, bool flat, struct error *err)
{
    struct stat status;
    if (stat(path, &status) != 0 || access(path, R_OK) != 0) {
        if (errno != ENOENT)
            return error_usage(err, "cannot read %s (%s); check its permissions", path, strerror(errno));
        if (strpbrk(path, "*?[{")) return find_by_pattern(layout, path, err);
        return error_usage(err, "%s does not exist; check the path, and that this host has the data", path);
    }
    if (S_ISREG(status.st_mode) && !flat) return find_in_file(layout, path, err);
    if (!S_ISDIR(status.st_mode))
        return error_usage(err, "%s is not a folder; %s", path,
                           flat ? "a label file goes with a folder of images" : what_works);
    struct path folder = path_join("", path);
    for (size_t end = strlen(folder.text); end > 1 && folder.text[end - 1] == '/'; end--)
        folder.text[end - 1] = '\0';
    if (flat && !path_is_folder(path_join(folder.text, "train").text))
        return locate(&layout->main, FORMAT_FLAT_FOLDER, folder.text, err);
    return find_in_folder(layout, folder.text, 0, err);
}

void layout_free(struct layout *layout)
{
    names_free(&layout->main.paths);
    names_free(&layout->val.paths);
    *layout = (struct layout){0};
}
