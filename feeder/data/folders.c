#include "feeder/data/folders.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/util.h"
#include "feeder/image/decode.h"
#include "feeder/parallel.h"

enum { MEASURING_THREADS = 16, RUN_FILES = 256 };

enum entry_kind { ENTRY_IGNORED, ENTRY_FOLDER, ENTRY_IMAGE, ENTRY_OTHER };

static bool begins_like_an_image(int folder, const char *name)
{
    int file = openat(folder, name, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0) return false;
    uint8_t start[IMAGE_SNIFF_BYTES];
    ssize_t got = read(file, start, sizeof start);
    close(file);
    return got > 0 && image_is_recognised((struct bytes){start, (size_t)got});
}

static enum entry_kind classify(DIR *folder, const struct dirent *entry)
{
    const char *name = entry->d_name;
    if (is_litter(name)) return ENTRY_IGNORED;
    unsigned type = entry->d_type;
    if (type == DT_LNK || type == DT_UNKNOWN) {
        struct stat status;
        /* A link to nothing stays, to be reported as damaged. */
        type = fstatat(dirfd(folder), name, &status, 0) == 0 ? IFTODT(status.st_mode) : DT_REG;
    }
    if (type == DT_DIR) return ENTRY_FOLDER;
    if (type != DT_REG) return ENTRY_IGNORED;
    if (has_image_extension(name)) return ENTRY_IMAGE;
    /* Annotations can be as many as the images: do not open them. */
    if (has_extension(name, "txt xml json csv cls npy mat xmp")) return ENTRY_OTHER;
    return begins_like_an_image(dirfd(folder), name) ? ENTRY_IMAGE : ENTRY_OTHER;
}

static bool cannot_list(const char *folder, struct error *err)
{
    return error_usage(err, "cannot list %s (%s); check the path and its permissions", folder,
                       strerror(errno));
}

bool listing_read(struct listing *listing, const char *folder, struct error *err)
{
    *listing = (struct listing){0};
    DIR *stream = opendir(folder);
    if (!stream) return cannot_list(folder, err);
    struct names *const lists[] = {NULL, &listing->folders, &listing->images, &listing->others};
    bool ok = true;
    for (const struct dirent *entry; ok && (errno = 0, entry = readdir(stream));) {
        struct names *list = lists[classify(stream, entry)];
        ok = !list || names_add(list, entry->d_name, err);
    }
    if (ok && errno) ok = cannot_list(folder, err);
    closedir(stream);
    for (int kind = ENTRY_FOLDER; kind <= ENTRY_OTHER; kind++) names_sort(lists[kind]);
    return ok;
}

void listing_free(struct listing *listing)
{
    names_free(&listing->folders);
    names_free(&listing->images);
    names_free(&listing->others);
}

bool folder_has_images(const char *folder, int depth)
{
    DIR *stream = opendir(folder);
    if (!stream) return false;
    bool found = false;
    for (const struct dirent *entry; !found && (entry = readdir(stream));) {
        enum entry_kind kind = classify(stream, entry);
        found = kind == ENTRY_IMAGE || (kind == ENTRY_FOLDER && depth > 0 &&
                                        folder_has_images(path_join(folder, entry->d_name).text, depth - 1));
    }
    closedir(stream);
    return found;
}

static bool add_images(struct sample_set *set, const char *folder, const struct names *images, int32_t label,
                       struct error *err)
{
    bool ok = images->count == 0 || samples_add_source(set, SOURCE_FOLDER, folder, err);
    for (size_t i = 0; ok && i < images->count; i++)
        ok = samples_add(set, images->items[i], 0, 0, label, err);
    return ok;
}

static bool measure_run(void *context, int thread, size_t run, struct error *err)
{
    (void)thread;
    struct sample_set *set = context;
    struct sample *first = set->samples + run * RUN_FILES,
                  *end = set->samples + MIN_OF((run + 1) * RUN_FILES, set->count);
    int folder = -1;
    bool ok = true;
    for (struct sample *sample = first; ok && sample < end; sample++) {
        if (sample == first || sample->source != sample[-1].source) {
            if (folder >= 0) close(folder);
            folder = open(set->sources[sample->source].path, O_PATH | O_CLOEXEC);
        }
        struct stat status = {0};
        ok = folder >= 0 && (fstatat(folder, set->text + sample->name, &status, 0) == 0 || errno == ENOENT ||
                             errno == ELOOP);
        if (!ok) cannot_list(sample_path(set, sample).text, err);
        sample->size = (uint32_t)MIN_OF(status.st_size, MAX_SAMPLE_BYTES + 1);
    }
    if (folder >= 0) close(folder);
    return ok;
}

/* On many threads whatever the host, since on a network disk each size is a round trip. */
static bool measure_files(struct sample_set *set, struct error *err)
{
    return parallel_for(MEASURING_THREADS, divide_up(set->count, RUN_FILES), measure_run, set, err);
}

/* The folders above the one being searched, to tell when a link leads back to one of them. */
struct ancestor {
    struct stat status;
    const struct ancestor *parent;
};

static bool find_folders(const char *folder, const struct names *children, const struct ancestor *parent,
                         struct names *found, struct error *err)
{
    bool ok = true;
    for (size_t i = 0; ok && i < children->count; i++) {
        struct path path = path_join(folder, children->items[i]);
        struct ancestor self = {.parent = parent};
        if (stat(path.text, &self.status) != 0) return cannot_list(folder, err);
        const struct ancestor *same = parent;
        while (same &&
               (same->status.st_ino != self.status.st_ino || same->status.st_dev != self.status.st_dev))
            same = same->parent;
        if (same) continue;
        struct listing listing;
        ok = listing_read(&listing, path.text, err) && names_add(found, path.text, err) &&
             find_folders(path.text, &listing.folders, &self, found, err);
        listing_free(&listing);
    }
    return ok;
}

/* torchvision sorts the folders by their whole paths, which is not the order of a walk. */
static bool index_below(struct sample_set *set, const char *folder, int32_t label,
                        const struct ancestor *root, struct error *err)
{
    struct listing listing;
    struct names below = {0};
    struct ancestor self = {.parent = root};
    bool ok = listing_read(&listing, folder, err) && add_images(set, folder, &listing.images, label, err) &&
              (stat(folder, &self.status) == 0 || cannot_list(folder, err)) &&
              find_folders(folder, &listing.folders, &self, &below, err);
    listing_free(&listing);
    names_sort(&below);
    for (size_t i = 0; ok && i < below.count; i++) {
        ok = listing_read(&listing, below.items[i], err) &&
             add_images(set, below.items[i], &listing.images, label, err);
        listing_free(&listing);
    }
    names_free(&below);
    return ok;
}

bool folder_index(struct sample_set *set, const char *folder, int32_t label, struct error *err)
{
    return index_below(set, folder, label, NULL, err) && measure_files(set, err);
}

bool class_folders_index(struct sample_set *set, const char *root, struct error *err)
{
    struct listing listing;
    struct ancestor self = {0};
    bool ok = listing_read(&listing, root, err) && (stat(root, &self.status) == 0 || cannot_list(root, err));
    for (size_t i = 0; ok && i < listing.folders.count; i++) {
        const char *name = listing.folders.items[i];
        struct path folder = path_join(root, name);
        int32_t label;
        ok = samples_add_label(set, name, NO_NUMBER, folder.text, 0, &label, err) &&
             index_below(set, folder.text, label, &self, err);
    }
    listing_free(&listing);
    return ok && measure_files(set, err);
}
