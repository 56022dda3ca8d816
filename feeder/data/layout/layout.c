#include "feeder/data/layout/layout.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

#include "common/util.h"
#include "feeder/data/layout/image_subsets.h"
#include "feeder/data/layout/shard_subsets.h"

static const char what_works[] =
    "give a folder of class folders, a list of paths and labels, TFRecord or WebDataset "
    "shards, or IDX or CIFAR binary files";

static bool refuse_folder(const struct stock *stock, struct error *err)
{
    const char *top = stock->folders[0].path;
    size_t files = stock->others.count + stock->tables.count;
    if (files == 0 && stock->folder_count == 1) return error_usage(err, "%s is empty; %s", top, what_works);
    struct names examples = {0};
    bool ok = true, pickles = false;
    for (size_t i = 0; ok && i < files; i++) {
        const char *name = path_name(i < stock->others.count ? stock->others.items[i]
                                                             : stock->tables.items[i - stock->others.count]);
        pickles |= is_one_of(name, "data_batch_1 meta");
        ok = names_add(&examples, name, err);
    }
    if (pickles)
        error_usage(err, "%s holds CIFAR's Python pickles; fetch its binary version instead", top);
    else if (ok)
        error_usage(err, "%s has no images, only %zu other file(s) and %zu folder(s)%s%s; %s", top, files,
                    stock->folder_count - 1, files ? ", such as " : "", names_excerpt(&examples, ", ").text,
                    what_works);
    names_free(&examples);
    return false;
}

/* Tars come last: one may be the archive that the other files came from. */
static bool find_shards(struct data_layout *layout, bool or_tars, struct error *err)
{
    size_t before = layout->subsets.count;
    return shard_subsets_find(&layout->subsets, &layout->stock, false, err) &&
           (!or_tars || layout->subsets.count > before ||
            shard_subsets_find(&layout->subsets, &layout->stock, true, err));
}

static bool read_folder(struct data_layout *layout, const char *path, struct error *err)
{
    static const char *const kaggle_places[] = {"ILSVRC/Data/CLS-LOC", "Data/CLS-LOC"};
    for (size_t i = 0; i < COUNT_OF(kaggle_places); i++) {
        struct path place = path_join(path, kaggle_places[i]);
        if (path_is_folder(place.text)) return read_folder(layout, place.text, err);
    }
    enum layout_choice choice = layout->request.data->layout;
    struct subsets *subsets = &layout->subsets;
    if (!stock_take(&layout->stock, path, err) ||
        (choice == LAYOUT_SHARDS && !find_shards(layout, true, err)))
        return false;
    if (subsets->count > 0) return true;
    if (!image_subsets_find(layout, err)) return false;
    bool images = subsets_have_labels(subsets);
    if (images && (choice != LAYOUT_AUTO || layout->request.labels[0])) return true;

    size_t first = subsets->count;
    if (!find_shards(layout, !images, err)) return false;
    if (subsets->count == first) return first > 0 || refuse_folder(&layout->stock, err);
    if (images)
        return error_usage(
            err, "%s holds both image files and shards such as %s; give `--layout shards` or `--layout %s`",
            path, subsets->items[first].path.text, layout->list_count > 0 ? "tables" : "folders");
    for (size_t i = 0; i < first; i++) subsets->items[i].format = FORMAT_NONE;
    return true;
}

static bool read_file(struct data_layout *layout, const char *path, struct error *err)
{
    enum format format = shard_format(path);
    if (format) {
        struct subset *subset = subsets_add(&layout->subsets, format, "", path, err);
        return subset && names_add(&subset->shards, path, err);
    }
    if (has_image_extension(path)) return error_usage(err, "%s is a single image; %s", path, what_works);
    if (has_extension(path, "zip 7z rar xz bz2 zst gz"))
        return error_usage(err, "%s is an archive; unpack it", path);
    if (image_subsets_of_table(layout, path, err)) return true;
    if (!is_list_name(path) && layout->list_count == 0)
        error_format(err, err->code, "%s, or %s", err->message, what_works);
    return false;
}

bool layout_find(struct data_layout *layout, const struct layout_request *request, struct error *err)
{
    *layout = (struct data_layout){.request = *request};
    const char *path = request->path, *images = request->data->images;
    if (images[0] && !path_is_folder(images))
        return error_usage(err, "%s is not a folder; correct --images", images);
    struct stat status;
    if (stat(path, &status) != 0 || access(path, R_OK) != 0) {
        if (errno != ENOENT)
            return error_usage(err, "cannot read %s (%s); check its permissions", path, strerror(errno));
        if (strpbrk(path, "*?[{")) return shard_subsets_match(&layout->subsets, path, err);
        return error_usage(err, "%s does not exist; check the path, and that this host has the data", path);
    }
    if (S_ISDIR(status.st_mode)) return read_folder(layout, path, err);
    if (S_ISREG(status.st_mode) && !request->labels[0]) return read_file(layout, path, err);
    return error_usage(err, "%s is not a folder; %s", path,
                       request->labels[0] ? "a label file goes with a folder of images" : what_works);
}

void layout_free(struct data_layout *layout)
{
    for (size_t i = 0; i < layout->list_count; i++) {
        list_free(layout->lists[i]);
        free(layout->lists[i]);
    }
    free(layout->lists);
    subsets_free(&layout->subsets);
    stock_free(&layout->stock);
    names_free(&layout->unused);
    names_free(&layout->unread);
}
