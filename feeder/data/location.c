#include "feeder/data/location.h"

#include <stdlib.h>

#include "common/util.h"
#include "feeder/data/arrays.h"
#include "feeder/data/folders.h"
#include "feeder/data/list.h"
#include "feeder/data/shards.h"

enum { MAX_TRIED_LISTS = 16, KAGGLE_LEVELS = 4 };

static const char *const format_names[FORMAT_COUNT] = {[FORMAT_CLASS_FOLDERS] = "class folders",
                                                       [FORMAT_FLAT_FOLDER] = "a folder with a label file",
                                                       [FORMAT_LIST] = "a list file",
                                                       [FORMAT_TFRECORD] = "TFRecord shards",
                                                       [FORMAT_TAR] = "WebDataset shards",
                                                       [FORMAT_IDX] = "IDX files",
                                                       [FORMAT_CIFAR] = "CIFAR binaries"};

static bool speaks_of_labels(const char *name)
{
    return strcasestr(name, "label") || strcasestr(name, "truth");
}

/* Searches `place`, which is the flat folder or the one around it. With `bare`, a file that only has labels
 * will do. */
static bool find_label_file(const char *place, const char *folder, bool bare, struct path *found)
{
    bool inside = strcmp(place, folder) == 0, success = false;
    enum split_hint own = file_split_hint(path_name(folder));
    struct listing listing;
    struct error ignored;
    listing_read(&listing, place, &ignored);
    /* Files named after the split first, then those named after labels, then any. */
    for (int rank = 0, tried = 0; rank < (inside && !bare ? 3 : 2); rank++) {
        for (size_t i = 0; !success && tried < MAX_TRIED_LISTS && i < listing.others.count; i++) {
            const char *name = listing.others.items[i];
            enum split_hint hint = file_split_hint(name);
            bool named_after = (own != HINT_NONE && hint == own) || strstr(name, path_name(folder));
            if (!is_list_name(name) || rank != (named_after ? 0 : speaks_of_labels(name) ? 1 : 2)) continue;
            if (!inside && !named_after && (bare || hint != HINT_NONE)) continue;
            *found = path_join(place, name);
            success = bare ? speaks_of_labels(name) : list_is_recognised(found->text, folder);
            tried++;
        }
    }
    listing_free(&listing);
    return success;
}

struct path location_label_file(const struct location *location)
{
    const char *folder = location->paths.items[0];
    struct path found, parent = path_parent(folder), above = parent;
    if (find_label_file(folder, folder, false, &found) || find_label_file(parent.text, folder, false, &found))
        return found;
    for (int level = 1; level < KAGGLE_LEVELS; level++) {
        above = path_join(above.text, "..");
        found = path_join(above.text, "LOC_val_solution.csv");
        if (path_is_file(found.text) && list_is_recognised(found.text, folder)) return found;
    }
    if (find_label_file(folder, folder, true, &found) || find_label_file(parent.text, folder, true, &found))
        return found;
    return (struct path){""};
}

/* Formats that only number their classes often come with the names, one a line. */
static bool read_class_names(struct sample_set *set, const char *data_file, struct error *err)
{
    static const char *const files[] = {"batches.meta.txt", "fine_label_names.txt", "label.labels.txt",
                                        "classes.txt",      "class_names.txt",      "labels.txt"};
    struct path folder = path_parent(data_file);
    if (set->label_count == 0 || set->labels[0].name) return true;
    for (size_t i = 0; i < COUNT_OF(files); i++) {
        struct path path = path_join(folder.text, files[i]);
        if (path_is_file(path.text) && strcmp(path_name(data_file), files[i]) != 0 &&
            !list_is_recognised(path.text, NULL))
            return names_read(path.text, &set->class_names, err);
    }
    return true;
}

static bool index_flat_folder(struct sample_set *set, const struct location *location, const char *labels,
                              struct error *err)
{
    const char *folder = location->paths.items[0];
    struct path list = labels[0] ? path_join("", labels) : location_label_file(location);
    if (list.text[0]) return list_index(set, list.text, folder, err) && read_class_names(set, list.text, err);
    return error_usage(
        err,
        "%s holds images but no labels; move them into one folder for each class, or put a "
        "labels.txt among them with lines like \"1.jpg cat\", or pre-train with --recipe moco-v2",
        folder);
}

static bool index_files(struct sample_set *set, const struct location *location, struct error *err)
{
    const struct names *paths = &location->paths;
    switch (location->format) {
    case FORMAT_LIST: return list_index(set, paths->items[0], NULL, err);
    case FORMAT_TFRECORD: return shards_index(set, SOURCE_TFRECORD, paths, err);
    case FORMAT_TAR: return shards_index(set, SOURCE_TAR, paths, err);
    case FORMAT_IDX:
        if (paths->count == 1) return idx_index(set, paths->items[0], err);
        return error_usage(
            err, "%s and %s may be different data sets; give the one that you mean as --data or --val",
            paths->items[0], paths->items[1]);
    default:
        for (size_t i = 0; i < paths->count; i++)
            if (!cifar_index(set, paths->items[i], err)) return false;
        return true;
    }
}

static bool holds_images(const struct sample_set *set, const char *path, struct error *err)
{
    return set->count > 0 || error_usage(err, "%s holds no images; fetch the data again", path);
}

bool location_index(struct sample_set *set, const struct location *location, const char *labels,
                    struct error *err)
{
    const char *path = location->paths.items[0];
    set->format = format_names[location->format];
    bool ok;
    if (location->format == FORMAT_FLAT_FOLDER || (labels[0] && location->format == FORMAT_CLASS_FOLDERS))
        ok = index_flat_folder(set, location, labels, err);
    else if (labels[0])
        ok = error_usage(err, "%s has labels of its own; leave out the label file %s", path, labels);
    else if (location->format == FORMAT_CLASS_FOLDERS)
        ok = class_folders_index(set, path, err);
    else
        ok = index_files(set, location, err) && read_class_names(set, path, err);
    return ok && holds_images(set, path, err);
}

bool location_index_unlabelled(struct sample_set *set, const struct location *location, struct error *err)
{
    const char *path = location->paths.items[0];
    bool in_folders = location->format == FORMAT_FLAT_FOLDER || location->format == FORMAT_CLASS_FOLDERS;
    set->format = in_folders ? "a folder of images" : format_names[location->format];
    set->ignores_labels = true;
    int32_t label = 0;
    return samples_add_label(set, UNLABELLED_CLASS, NO_NUMBER, path, 0, &label, err) &&
           (in_folders ? folder_index(set, path, label, err) : index_files(set, location, err)) &&
           holds_images(set, path, err);
}
