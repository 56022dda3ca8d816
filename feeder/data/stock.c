#include "feeder/data/stock.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>
#include <xxhash.h>

#include "common/parallel.h"
#include "common/util.h"
#include "feeder/image/decode.h"

enum { MAX_TABLES_IN_FOLDER = 200 };

enum entry_kind { ENTRY_FOLDER, ENTRY_IMAGE, ENTRY_TABLE, ENTRY_OTHER, ENTRY_IGNORED };

/* One folder's names, sorted, by their kind. */
struct listing {
    struct names of[ENTRY_IGNORED];
};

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
    if (is_list_name(name)) return ENTRY_TABLE;
    /* Annotations can be as many as the images: do not open them. */
    if (has_extension(name, "xml cls xmp")) return ENTRY_IGNORED;
    if (has_extension(name, ANNOTATION_EXTENSIONS)) return ENTRY_OTHER;
    return begins_like_an_image(dirfd(folder), name) ? ENTRY_IMAGE : ENTRY_OTHER;
}

static bool cannot_list(const char *folder, struct error *err)
{
    return error_usage(err, "cannot list %s (%s); check the path and its permissions", folder,
                       strerror(errno));
}

static bool listing_read(struct listing *listing, const char *folder, struct error *err)
{
    DIR *stream = opendir(folder);
    if (!stream) return cannot_list(folder, err);
    bool ok = true;
    for (const struct dirent *entry; ok && (errno = 0, entry = readdir(stream));) {
        enum entry_kind kind = classify(stream, entry);
        ok = kind == ENTRY_IGNORED || names_add(&listing->of[kind], entry->d_name, err);
    }
    if (ok && errno) ok = cannot_list(folder, err);
    closedir(stream);
    /* So many text files are captions or boxes, one file for each image. */
    if (listing->of[ENTRY_TABLE].count > MAX_TABLES_IN_FOLDER) names_free(&listing->of[ENTRY_TABLE]);
    for (int kind = 0; kind < ENTRY_IGNORED; kind++) names_sort(&listing->of[kind]);
    return ok;
}

static void listing_free(struct listing *listing)
{
    for (int kind = 0; kind < ENTRY_IGNORED; kind++) names_free(&listing->of[kind]);
}

static bool add_paths(struct names *paths, const char *folder, const struct names *names, struct error *err)
{
    for (size_t i = 0; i < names->count; i++)
        if (!names_add(paths, path_join(folder, names->items[i]).text, err)) return false;
    return true;
}

bool stock_list_tables(const char *folder, struct names *tables, struct error *err)
{
    struct listing listing = {0};
    bool ok = listing_read(&listing, folder, err) && add_paths(tables, folder, &listing.of[ENTRY_TABLE], err);
    listing_free(&listing);
    return ok;
}

static bool add_image(struct stock *stock, size_t folder, const char *name, struct error *err)
{
    if (stock->image_count == MAX_SAMPLES)
        return error_usage(err, "there are more than %d images; give a folder with fewer", MAX_SAMPLES);
    if (!array_reserve(&stock->images, &stock->image_capacity, stock->image_count + 1, sizeof *stock->images,
                       err))
        return false;
    struct stock_image *image = &stock->images[stock->image_count++];
    *image = (struct stock_image){.folder = (uint32_t)folder};
    return text_block_add(&stock->text, &stock->text_bytes, &stock->text_capacity, name, &image->name, err);
}

static bool is_folder(const struct stock_folder *folder, const struct stat *status)
{
    return folder->inode == status->st_ino && folder->device == status->st_dev;
}

static bool leads_back(const struct stock *stock, size_t parent, const struct stat *status)
{
    while (parent > 0 && !is_folder(&stock->folders[parent], status)) parent = stock->folders[parent].parent;
    return stock->folder_count > 0 && is_folder(&stock->folders[parent], status);
}

static bool walk(struct stock *stock, const char *path, size_t parent, struct error *err)
{
    struct stat status;
    if (stat(path, &status) != 0) return cannot_list(path[0] ? path : stock->folders[parent].path, err);
    if (leads_back(stock, parent, &status)) return true;
    size_t self = stock->folder_count, first = stock->image_count;
    if (!array_reserve(&stock->folders, &stock->folder_capacity, self + 1, sizeof *stock->folders, err))
        return false;
    char *copy = strdup(path);
    if (!copy) return error_fail(err, "no memory for the data's index; free some memory");
    stock->folders[stock->folder_count++] = (struct stock_folder){.path = copy,
                                                                  .parent = parent,
                                                                  .first_image = first,
                                                                  .device = status.st_dev,
                                                                  .inode = status.st_ino};

    struct listing listing = {0};
    const struct names *images = &listing.of[ENTRY_IMAGE], *folders = &listing.of[ENTRY_FOLDER];
    bool ok = listing_read(&listing, copy, err) &&
              add_paths(&stock->tables, copy, &listing.of[ENTRY_TABLE], err) &&
              add_paths(&stock->others, copy, &listing.of[ENTRY_OTHER], err);
    for (size_t i = 0; ok && i < images->count; i++) ok = add_image(stock, self, images->items[i], err);
    for (size_t i = 0; ok && i < folders->count; i++)
        ok = walk(stock, path_join(copy, folders->items[i]).text, self, err);

    struct stock_folder *folder = &stock->folders[self];
    folder->end = stock->folder_count;
    folder->own_images = images->count;
    folder->all_images = stock->image_count - first;
    if (self > 0 && folder->all_images > 0) stock->folders[parent].branches++;
    listing_free(&listing);
    return ok;
}

bool stock_take(struct stock *stock, const char *folder, struct error *err)
{
    struct path top = path_join("", folder);
    for (size_t end = strlen(top.text); end > 1 && top.text[end - 1] == '/'; end--) top.text[end - 1] = '\0';
    return top.text[0] ? walk(stock, top.text, 0, err) : error_usage(err, "a path is too long; shorten it");
}

void stock_free(struct stock *stock)
{
    for (size_t i = 0; i < stock->folder_count; i++) free(stock->folders[i].path);
    free(stock->folders);
    free(stock->images);
    free(stock->text);
    free(stock->chains);
    names_free(&stock->tables);
    names_free(&stock->others);
    string_map_free(&stock->folder_numbers);
    *stock = (struct stock){0};
}

struct path stock_image_path(const struct stock *stock, int32_t image)
{
    return path_join(stock->folders[stock->images[image].folder].path,
                     stock_image_name(stock, (size_t)image));
}

static int64_t folder_at(struct stock *stock, const char *path)
{
    const int64_t *known = string_map_find(&stock->folder_numbers, path);
    if (known) return *known;
    struct stat status;
    int64_t number = stat(path, &status) == 0 ? (int64_t)stock->folder_count - 1 : -1;
    while (number >= 0 && !is_folder(&stock->folders[number], &status)) number--;
    struct error ignored; /* The map only saves time. */
    string_map_add(&stock->folder_numbers, path, number, &ignored);
    return number;
}

int32_t stock_image_at(struct stock *stock, const char *path)
{
    /* "a/b/." for "a/b/1.jpg", and "." for "1.jpg". */
    struct path parent;
    size_t length = (size_t)(path_name(path) - path);
    if (stock->image_count == 0 || length + 2 > sizeof parent.text) return NO_IMAGE;
    memcpy(mempcpy(parent.text, path, length), ".", 2);
    int64_t folder = folder_at(stock, parent.text);
    if (folder < 0) return NO_IMAGE;
    size_t low = stock->folders[folder].first_image, high = low + stock->folders[folder].own_images;
    for (const char *name = path_name(path); low < high;) {
        size_t middle = (low + high) / 2;
        int order = strcmp(name, stock_image_name(stock, middle));
        if (order == 0) return (int32_t)middle;
        if (order < 0)
            high = middle;
        else
            low = middle + 1;
    }
    return NO_IMAGE;
}

static size_t stem_length(const char *name)
{
    return has_image_extension(name) ? (size_t)(strrchr(name, '.') - name) : strlen(name);
}

static int32_t *chain_of(const struct stock *stock, const char *name)
{
    return &stock->chains[XXH3_64bits(name, stem_length(name)) % stock->image_count];
}

static bool make_chains(struct stock *stock)
{
    if (!stock->chains && stock->image_count > 0 &&
        (stock->chains = malloc(stock->image_count * sizeof *stock->chains))) {
        for (size_t i = 0; i < stock->image_count; i++) stock->chains[i] = NO_IMAGE;
        for (size_t i = stock->image_count; i-- > 0;) {
            int32_t *chain = chain_of(stock, stock_image_name(stock, i));
            stock->images[i].next = *chain;
            *chain = (int32_t)i;
        }
    }
    return stock->chains != NULL;
}

int32_t stock_search(struct stock *stock, const char *ending, int32_t image)
{
    if (!make_chains(stock)) return NO_IMAGE;
    image = image == NO_IMAGE ? *chain_of(stock, path_name(ending)) : stock->images[image].next;
    for (size_t length = strlen(ending); image != NO_IMAGE; image = stock->images[image].next) {
        struct path path = stock_image_path(stock, image);
        size_t end = has_image_extension(ending) ? strlen(path.text) : stem_length(path.text);
        if (end > length && path.text[end - length - 1] == '/' &&
            memcmp(path.text + end - length, ending, length) == 0)
            break;
    }
    return image;
}

static int compare_paths(const void *a, const void *b)
{
    return strcmp(((const struct stock_folder *)a)->path, ((const struct stock_folder *)b)->path);
}

bool stock_add_images(const struct stock *stock, size_t folder, int32_t label, struct sample_set *set,
                      struct error *err)
{
    /* torchvision sorts the folders by their whole paths, which is not the order of a walk. */
    size_t count = stock->folders[folder].end - folder;
    struct stock_folder *sorted = calloc(count, sizeof *sorted);
    if (!sorted) return error_fail(err, "no memory for %zu folders; free some memory", count);
    memcpy(sorted, &stock->folders[folder], count * sizeof *sorted);
    qsort(sorted, count, sizeof *sorted, compare_paths);
    bool ok = true;
    for (const struct stock_folder *at = sorted; ok && at < sorted + count; at++) {
        ok = at->own_images == 0 || samples_add_source(set, SOURCE_FOLDER, at->path, err);
        for (size_t i = 0; ok && i < at->own_images; i++)
            ok = samples_add(set, stock_image_name(stock, at->first_image + i), 0, 0, label, err);
    }
    free(sorted);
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

bool stock_measure(struct sample_set *set, size_t first, struct error *err)
{
    if (set->count == first) return true;
    struct sample_set rest = *set;
    rest.samples += first;
    rest.count -= first;
    return parallel_for(MEASURING_THREADS, divide_up(rest.count, RUN_FILES), measure_run, &rest, err);
}
