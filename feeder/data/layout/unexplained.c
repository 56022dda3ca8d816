#include "feeder/data/layout/unexplained.h"

#include <stdio.h>

#include "common/util.h"
#include "feeder/data/layout/mentions.h"
#include "feeder/data/table/list_labels.h"

static const char divide_shards[] = "write each split to shards of its own, such as train-0 and val-0, or "
                                    "give `--layout shards` to train on all";

bool reading_is_stated(const struct layout_request *request)
{
    return request->data->layout != LAYOUT_AUTO || request->labels[0] || request->train_name[0] ||
           request->data->images[0];
}

/* Data without splits may have an official one in a file that Belfry cannot read. */
static const char *find_unread_split_file(const struct data_layout *layout)
{
    for (size_t i = 0; i < layout->unread.count; i++) {
        const char *name = path_name(layout->unread.items[i]);
        if (split_hint_within(name) > HINT_TRAIN || has_word(name, "split splits"))
            return layout->unread.items[i];
    }
    return NULL;
}

/* Training on all that there is must not include what the data sets aside for testing. */
static bool check_undivided(struct data_layout *layout, const struct subset *whole, struct error *err)
{
    const struct layout_request *request = &layout->request;
    if (whole->hint != HINT_NONE || whole->stated || layout->stock.image_count == 0) return true;
    size_t marked, others = 0;
    subset_account(whole, &layout->stock, &marked);
    FOR_EACH_SUBSET (&layout->subsets, subset) {
        bool divides = subset->hint > HINT_TRAIN || (subset->list && subset->split > 0);
        others += divides;
        if (divides && subset->list && subset->list != whole->list && subset->use == UNUSED &&
            subset_account(subset, &layout->stock, &marked) > 0 && marked > 0)
            return error_usage(err,
                               "%s sets images aside that %s would train on; list each split with its "
                               "labels, as train.txt and val.txt, or give `%s%s` to train on all",
                               subset->path.text, whole->path.text,
                               whole->list ? "--labels " : "--layout folders",
                               whole->list ? shell_word(whole->path.text).text : "");
    }
    const char *file = others || reading_is_stated(request) ? NULL : find_unread_split_file(layout);
    return !file || error_usage(err,
                                "%s seems to divide the images into splits, but names none by its path; "
                                "write train.txt and val.txt with lines "
                                "like \"cats/1.jpg cat\", or give `--layout %s` to train on all",
                                file, whole->list ? "tables" : "folders");
}

/* As in train_1.jpg and test_1.jpg: every image's name has a split's word, and not the same one. */
static bool check_image_names(const struct data_layout *layout, const struct subset *whole,
                              const struct sample_set *set, struct error *err)
{
    const struct data_settings *data = layout->request.data;
    if (whole->hint != HINT_NONE || data->split_column[0] ||
        (whole->list && split_hint_within(path_name(whole->path.text)) != HINT_NONE) ||
        (!whole->list && (data->layout != LAYOUT_AUTO || whole->stated)))
        return true;
    const char *examples[2] = {0};
    for (size_t i = 0; i < set->count; i++) {
        const char *name = set->text + set->samples[i].name;
        enum split_hint hint = split_hint_of_path(name);
        if (hint == HINT_NONE) return true;
        examples[hint != HINT_TRAIN] = name;
    }
    if (!examples[0] || !examples[1]) return true;
    const struct list *list = whole->list;
    error_usage(err, "%s has both %s and %s, which seem to belong to different splits; ", whole->path.text,
                examples[0], examples[1]);
    if (whole->shards.count > 0) return error_usage(err, "%s%s", err->message, divide_shards);
    if (!list)
        return error_usage(
            err, "%slist each split, as train.txt and val.txt, or give `--layout folders` to train on all",
            err->message);
    return error_usage(
        err,
        "%sgive `--split-column %s` to divide them by their names, or `--split-column none` to train on all",
        err->message, shell_word(column_name(&list->columns, &list->table, list->columns.path).text).text);
}

/* Shards are divided only by their files' names, but each record may name a split of its own. */
static bool check_record_splits(const struct data_layout *layout, const struct subset *taken,
                                const struct sample_set *set, struct error *err)
{
    return set->set_aside == 0 || set->set_aside == set->count ||
           layout->request.data->layout == LAYOUT_SHARDS ||
           error_usage(err,
                       "the field \"split\" sets %zu of %zu records aside for validation or testing, in "
                       "shards such as %s; %s",
                       set->set_aside, set->count, taken->path.text, divide_shards);
}

/* A slip in a split column, such as "trian", must not cost a row. */
static bool check_split_names(const struct data_layout *layout, const struct subset *taken, struct error *err)
{
    if (!taken->list || taken->list->columns.split == NO_COLUMN || layout->request.train_name[0]) return true;
    FOR_EACH_SUBSET (&layout->subsets, other) {
        if (other->list != taken->list || other->use || other->hint > HINT_TRAIN || !other->labelled)
            continue;
        return error_usage(err,
                           "%s has rows of a split \"%s\" beside \"%s\"; correct them, or give `--train-name "
                           "%s` to leave them out",
                           taken->path.text, other->list->splits.items[other->split], taken->name,
                           shell_word(taken->name).text);
    }
    return true;
}

/* A file about the images that is not read may have the labels that the folders only seem to give. */
static bool check_unread_labels(struct data_layout *layout, const struct subset *taken,
                                const struct sample_set *set, struct error *err)
{
    if (taken->format != FORMAT_CLASS_FOLDERS || layout->request.data->layout != LAYOUT_AUTO) return true;
    const char *file = find_file_about_images(&layout->unread, &layout->stock), *sign = "is about the images";
    if (!file) {
        file = find_table_with_row_for_each(&layout->unread, set->count, layout->stock.image_count);
        sign = "has a row for each image";
    }
    return !file ||
           error_usage(err,
                       "%s %s, but is no table of their paths; write train.txt with lines like "
                       "\"cats/1.jpg cat\", or give `--layout folders` if the folders in %s are the classes",
                       file, sign, taken->path.text);
}

/* A list of paths alone takes its classes from the folders. Another table may give those images others. */
static bool check_other_labels(struct data_layout *layout, const struct subset *taken, struct error *err)
{
    if (!taken->list || taken->list->columns.labels != LABELS_BY_FOLDER ||
        layout->request.data->label_column[0])
        return true;
    size_t marked;
    subset_account(taken, &layout->stock, &marked);
    FOR_EACH_SUBSET (&layout->subsets, other) {
        if (!other->list || other->use || !other->labelled ||
            other->list->columns.labels == LABELS_BY_FOLDER ||
            list_agrees_with_folders(other->list, other->split))
            continue;
        subset_account(other, &layout->stock, &marked);
        if (marked > 0)
            return error_usage(
                err,
                "%s has no labels, and those in %s are not the images' folders; write a label after "
                "each path in the first, or give `--label-column folder` if the folders are the classes",
                taken->path.text, other->path.text);
    }
    return true;
}

/* A column that is taken for want of another may hold the images' ids, or some detail of images whose classes
 * are their folders. Without a header, what follows a path is its label by custom. */
static bool check_unnamed_labels(const struct data_layout *layout, const struct subset *taken,
                                 const struct sample_set *set, struct error *err)
{
    enum { MANY_ROWS = 24 }; /* A few images may well be of as many classes. */
    const struct list *list = taken->list;
    if (!list || list->columns.labels != LABELS_IN_COLUMN || !list->columns.by_elimination) return true;
    bool ids = set->count >= MANY_ROWS && set->label_count >= set->count;
    if (!ids && (list->columns.header.width == 0 || layout->request.data->layout == LAYOUT_TABLES ||
                 !list_paths_suggest_other_classes(list, taken->split)))
        return true;
    struct path column = shell_word(column_name(&list->columns, &list->table, list->columns.label).text);
    return error_usage(err,
                       "column %s of %s is not headed as labels, and %s; give `--label-column %s` if it has "
                       "the classes, or `--label-column folder` if each path's folder is its class",
                       column.text, taken->path.text,
                       ids ? "differs on every row, as ids do" : "disagrees with the images' folders",
                       column.text);
}

/* Flags that are about a table must not pass unheeded. They may be meant for the one that --val names. */
static bool check_table_flags(const struct data_layout *layout, const struct subset *taken, struct error *err)
{
    const struct data_settings *data = layout->request.data;
    bool wanted = data->layout == LAYOUT_TABLES || data->path_column[0] ||
                  (data->label_column[0] && strcmp(data->label_column, "folder") != 0) ||
                  (data->split_column[0] && strcmp(data->split_column, "none") != 0);
    FOR_EACH_SUBSET (&layout->subsets, subset) wanted &= !subset->list && !subset->label_file.text[0];
    return !wanted || (data->val[0] && strcmp(data->val, "none") != 0) ||
           error_usage(err,
                       "the flags speak of a table, but none gives the labels of %s; give `--layout tables` "
                       "and a table whose first rows name images, or leave out the flags",
                       taken->path.text);
}

bool unexplained_check(struct data_layout *layout, const struct subset *taken, const struct sample_set *set,
                       struct error *err)
{
    return layout->request.unlabelled || layout->request.data->layout == LAYOUT_LIKELIEST ||
           (check_table_flags(layout, taken, err) && check_undivided(layout, taken, err) &&
            check_image_names(layout, taken, set, err) && check_split_names(layout, taken, err) &&
            check_record_splits(layout, taken, set, err) && check_unread_labels(layout, taken, set, err) &&
            check_other_labels(layout, taken, err) && check_unnamed_labels(layout, taken, set, err));
}

/* A folder beside the training split that no split accounts for, though it has images in one of that split's
 * classes, is a split under an unknown name. Gives 0 if there is none. */
static size_t find_unknown_split(const struct stock *stock, const struct subset *train)
{
    if (train->format != FORMAT_CLASS_FOLDERS || train->hint != HINT_TRAIN || train->inside_classes) return 0;
    struct string_map classes = {0};
    struct error ignored;
    FOR_EACH_CHILD (stock, class, train->classes)
        string_map_add(&classes, path_name(stock->folders[class].path), 0, &ignored);
    size_t found = 0;
    FOR_EACH_CHILD (stock, beside, stock->folders[train->top].parent)
        for (size_t i = beside + 1; !found && i < stock->folders[beside].end; i++) {
            const struct stock_folder *folder = &stock->folders[i];
            if (folder->all_images > 0 && !stock->images[folder->first_image].accounted_for &&
                split_hint_within(path_name(stock->folders[beside].path)) == HINT_NONE &&
                string_map_find(&classes, path_name(folder->path)))
                found = beside;
        }
    string_map_free(&classes);
    return found;
}

static bool note_strays(struct data_layout *layout, const struct subset *main, struct reading *reading,
                        struct error *err)
{
    struct stock *stock = &layout->stock;
    size_t marked, strays = 0, example = 0;
    FOR_EACH_SUBSET (&layout->subsets, subset)
        if (subset->labelled || subset->hint > HINT_TRAIN) subset_account(subset, stock, &marked);
    for (size_t i = stock->image_count; i-- > 0;) {
        if (stock->images[i].accounted_for) continue;
        strays++;
        example = i;
    }
    if (strays == 0 || !path_is_folder(layout->request.path)) return true;
    bool open = !reading_is_stated(&layout->request) && !layout->request.val_name[0] &&
                !layout->request.only_validation;
    size_t unknown = open ? find_unknown_split(stock, main) : 0;
    if (unknown)
        return error_usage(err,
                           "%s has classes of %s, but its name does not say which split it is; give "
                           "`--val-name %s` to evaluate on it, or `--layout folders` to leave it out",
                           stock->folders[unknown].path, main->path.text,
                           shell_word(path_name(stock->folders[unknown].path)).text);
    char line[PATH_MAX + 100];
    snprintf(line, sizeof line, "%zu of the %zu images, such as %s, %s in no class of any split", strays,
             stock->image_count, stock_image_path(stock, (int32_t)example).text, strays == 1 ? "is" : "are");
    if (2 * strays < stock->image_count || reading_is_stated(&layout->request) || main->shards.count > 0)
        return names_add(&reading->stray, line, err);
    return error_usage(err,
                       "%s; give `--layout %s` to leave them out, or give the folder that you mean as --data",
                       line, main->list ? "tables" : "folders");
}

static bool note_left_out(const struct data_layout *layout, struct reading *reading, struct error *err)
{
    FOR_EACH_SUBSET (&layout->subsets, subset) {
        if (subset->use) continue;
        if (layout->request.only_validation ||
            (!subset->labelled && subset->hint <= HINT_TRAIN && !subset->list))
            continue;
        char line[PATH_MAX + NAME_MAX + 100] = "";
        if (subset->list && subset->list->splits.count > 1)
            append_text(line, sizeof line, "the rows of split \"%s\" in ",
                        subset->list->splits.items[subset->split]);
        else if (subset->name[0] && strcmp(subset->name, path_stem(subset->path.text).text) != 0)
            append_text(line, sizeof line, "%s in ", subset->name);
        append_text(line, sizeof line, "%s%s", subset->path.text, subset->labelled ? "" : " (no labels)");
        if (!names_add(&reading->left_out, line, err)) return false;
    }
    for (size_t i = 0; i < layout->unread.count; i++) {
        const char *file = layout->unread.items[i], *name = path_name(file);
        char line[PATH_MAX + 32];
        snprintf(line, sizeof line, "%s (%s)", file,
                 is_list_name(file) ? "names no image that is there" : "not a table");
        bool promising = split_hint_within(name) != HINT_NONE || has_word(name, "metadata truth") ||
                         (has_word(name, "label labels") && !has_extension(name, "txt"));
        if (promising && !names_add(&reading->left_out, line, err)) return false;
    }
    for (size_t i = 0; i < layout->unused.count; i++)
        if (!names_add(&reading->left_out, layout->unused.items[i], err)) return false;
    return true;
}

bool unexplained_note(struct data_layout *layout, const struct subset *main, struct reading *reading,
                      struct error *err)
{
    return note_strays(layout, main, reading, err) && note_left_out(layout, reading, err);
}
