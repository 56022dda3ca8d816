/* Folders are read first. Each table that names images then either replaces the folders that hold them, or
 * says nothing new, or contradicts them, which only the user can settle. */
#include "feeder/data/layout/image_subsets.h"

#include <stdlib.h>
#include <sys/stat.h>

#include "common/util.h"
#include "feeder/data/class_file.h"
#include "feeder/data/layout/folder_subsets.h"
#include "feeder/data/table/list_labels.h"

enum { KAGGLE_LEVELS = 4 };

static bool is_folders(const struct subset *subset)
{
    return subset->format == FORMAT_CLASS_FOLDERS || subset->format == FORMAT_FLAT_FOLDER;
}

static bool has_classes(const struct data_layout *layout, const struct subset *subset)
{
    return subset->format == FORMAT_CLASS_FOLDERS && layout->stock.folders[subset->classes].branches > 1;
}

/* The folder subset that holds the first image of one of a list's splits; or NULL. */
static struct subset *home_of(const struct data_layout *layout, const struct list *list, int split)
{
    const struct stock_folder *folder = NULL;
    for (size_t i = 0; !folder && i < list->table.row_count; i++)
        if (list->entries[i].split == split) folder = list_folder_of(list, i);
    FOR_EACH_SUBSET (&layout->subsets, subset) {
        const struct stock_folder *top = is_folders(subset) ? &layout->stock.folders[subset->top] : NULL;
        if (folder && top && folder >= top && folder < layout->stock.folders + top->end &&
            (!subset->inside_classes ||
             (folder->split_name && strcasecmp(folder->split_name, subset->name) == 0)))
            return subset;
    }
    return NULL;
}

/* Gives NULL in `*opened` if the file names no images, and then also if it fails because that is no text. */
static bool open_list(struct data_layout *layout, const char *path, const char *folder, struct list **opened,
                      struct error *err)
{
    *opened = NULL;
    if (!array_reserve(&layout->lists, &layout->list_capacity, layout->list_count + 1, sizeof(struct list *),
                       err))
        return false;
    struct list *list = malloc(sizeof *list);
    if (!list) return error_fail(err, "no memory for %s; free some memory", path);
    bool ok = list_open(list, &(struct table_place){path, folder, &layout->stock, layout->request.data}, err);
    if (list->finder.found) {
        *opened = layout->lists[layout->list_count++] = list;
    } else {
        list_free(list);
        free(list);
    }
    return ok;
}

/* Rows without a split of their own go by `name`. */
static bool add_list_subset(struct data_layout *layout, struct list *list, int split, const char *name,
                            struct error *err)
{
    const char *own = list->splits.items[split];
    struct subset *subset =
        subsets_add(&layout->subsets, FORMAT_LIST, own[0] ? own : name, list->path.text, err);
    if (!subset) return false;
    subset->list = list;
    subset->split = split;
    subset->labelled = layout->request.unlabelled || list_has_labels(list, split, "");
    return true;
}

static bool add_list_subsets(struct data_layout *layout, struct list *list, const char *name,
                             struct error *err)
{
    for (int split = 0; (size_t)split < list->splits.count; split++)
        if (!add_list_subset(layout, list, split, name, err)) return false;
    return true;
}

/* A label file that the user gave replaces the folders of one split, or all of them if there are no splits.
 */
static bool take_stated_labels(struct data_layout *layout, const char *file, bool for_validation,
                               struct error *err)
{
    const struct layout_request *request = &layout->request;
    struct stat status;
    if (stat(file, &status) == 0 && !S_ISREG(status.st_mode))
        return error_usage(
            err, "%s is not a plain file, and labels are read more than once; save them in one", file);
    struct subset *home = NULL;
    FOR_EACH_SUBSET (&layout->subsets, subset) {
        bool fits = for_validation ? subset->hint > HINT_TRAIN : subset->hint <= HINT_TRAIN;
        if (is_folders(subset) &&
            (is_listed(subset->name, for_validation ? request->val_name : request->train_name) ||
             (fits && (!home || subset->hint < home->hint))))
            home = subset;
    }
    if (!home && request->only_validation && layout->subsets.count == 1) home = layout->subsets.items;
    size_t top = home ? home->top : 0;
    struct path name = path_join("", home ? home->name : for_validation ? "val" : "");
    const char *folder = layout->stock.folders[top].path;
    struct list *list;
    if (!open_list(layout, file, folder, &list, err)) return false;
    bool in_order =
        !list || (list->columns.labels == LABELS_BY_FOLDER && !list_has_labels(list, 0, "") &&
                  !has_image_extension(table_cell(&list->table, list->table.rows, list->columns.path)));
    if (!home && in_order)
        return error_usage(err,
                           "%s names no image in %s; correct the paths, or give their folder as --images",
                           file, folder);
    if (home)
        *home = (struct subset){.format = FORMAT_FLAT_FOLDER,
                                .hint = home->hint,
                                .path = path_join("", folder),
                                .top = top,
                                .stated = true,
                                .labelled = in_order,
                                .label_file = path_join("", file)};
    if (home) copy_text(home->name, sizeof home->name, name.text);
    size_t first = layout->subsets.count;
    if (!in_order && !add_list_subsets(layout, list, name.text, err)) return false;
    for (size_t i = first; i < layout->subsets.count; i++) layout->subsets.items[i].stated = true;
    return true;
}

/* Such as the caption or the boxes of 7.jpg in 7.txt. */
static bool is_about_one_image(struct stock *stock, const char *path)
{
    const char *name = path_name(path);
    return has_extension(name, "txt json mat") && split_hint_within(name) == HINT_NONE &&
           !has_word(name, "label labels list") &&
           stock_search(stock, path_stem(name).text, NO_IMAGE) != NO_IMAGE;
}

/* With `folder`, the table lies outside the stock, and counts only if its images are in it. */
static bool take_table(struct data_layout *layout, const char *path, const char *folder, struct error *err)
{
    if (is_class_file_name(path_name(path)) || is_about_one_image(&layout->stock, path)) return true;
    struct list *list;
    if (!open_list(layout, path, folder, &list, err))
        return !list || layout_is_of_folders(layout->request.data->layout) || layout->request.labels[0] ||
               layout->request.unlabelled;
    for (int split = 0; list && (size_t)split < list->splits.count; split++) {
        const struct subset *home = home_of(layout, list, split);
        if (home ? home->stated : folder || layout->request.labels[0]) continue;
        if (!add_list_subset(layout, list, split, path_stem(path).text, err)) return false;
    }
    return true;
}

/* A file with one label a line, in a flat folder or beside it and named after it. */
static void find_labels_in_order(struct subset *subset, const struct names *tables)
{
    const char *folder = subset->path.text;
    enum split_hint own = split_hint_within(path_name(folder));
    for (size_t i = 0; !subset->labelled && i < tables->count; i++) {
        const char *name = path_name(tables->items[i]);
        struct path place = path_parent(tables->items[i]);
        bool named_after =
            (own != HINT_NONE && split_hint_within(name) == own) || strstr(name, path_name(folder));
        subset->labelled = (strcasestr(name, "label") || strcasestr(name, "truth")) &&
                           (strcmp(place.text, folder) == 0 ||
                            (named_after && strcmp(place.text, path_parent(folder).text) == 0));
        if (subset->labelled) subset->label_file = path_join("", tables->items[i]);
    }
}

/* For a flat folder that has no labels within. */
static bool take_tables_beside(struct data_layout *layout, struct names *tables, struct error *err)
{
    const char *top = layout->stock.folders[0].path;
    enum split_hint own = split_hint_within(path_name(top));
    struct error ignored;
    stock_list_tables(path_parent(top).text, tables, &ignored);
    for (size_t i = 0; i < tables->count; i++) {
        enum split_hint hint = split_hint_within(path_name(tables->items[i]));
        if ((own == HINT_NONE || hint == HINT_NONE || hint == own) &&
            !take_table(layout, tables->items[i], top, err))
            return false;
    }
    return true;
}

/* Kaggle's ImageNet keeps the validation labels some levels above the images. */
static bool take_kaggle_labels(struct data_layout *layout, struct error *err)
{
    struct path above = path_join("", layout->stock.folders[0].path), val = path_join(above.text, "val");
    if (!path_is_folder(val.text)) val = above;
    for (int level = 0; level < KAGGLE_LEVELS; level++) {
        above = path_join(above.text, "..");
        struct path table = path_join(above.text, "LOC_val_solution.csv");
        if (path_is_file(table.text)) return take_table(layout, table.text, val.text, err);
    }
    return true;
}

static bool lies_above(const char *file, const char *folder)
{
    struct path place = path_join(path_parent(file).text, "");
    return has_prefix(path_join(folder, "").text, place.text);
}

/* Whether the tables divide the images into splits that the folders do not show, or are a pair like train.txt
 * and val.txt, which may number the classes in a way of their own. */
static bool tables_make_splits(const struct data_layout *layout)
{
    bool train = false, val = false;
    FOR_EACH_SUBSET (&layout->subsets, subset) {
        if (!subset->list) continue;
        const struct subset *home = home_of(layout, subset->list, subset->split);
        if (home && home->hint <= HINT_TRAIN && layout->request.data->layout != LAYOUT_LIKELIEST &&
            (subset->hint > HINT_TRAIN ||
             (subset->hint == HINT_NONE && subset->list->columns.split != NO_COLUMN && subset->split > 0)))
            return true;
        if (!subset->labelled || subset->list->columns.labels != LABELS_IN_COLUMN ||
            subset->list->splits.items[subset->split][0])
            continue;
        train |= subset->hint == HINT_TRAIN;
        val |= subset->hint > HINT_TRAIN &&
               (!home || !has_classes(layout, home) || lies_above(subset->path.text, home->path.text));
    }
    return train && val;
}

enum verdict { TABLE_WINS, FOLDERS_WIN, BOTH_STAY, CONFLICT };

static enum verdict judge(const struct data_layout *layout, const struct subset *table,
                          const struct subset *home, bool make_splits)
{
    enum layout_choice choice = layout->request.data->layout;
    if (table->stated || choice == LAYOUT_TABLES) return TABLE_WINS;
    if (layout_is_of_folders(choice) && home->labelled) return FOLDERS_WIN;
    if (choice == LAYOUT_LIKELIEST && has_classes(layout, home) &&
        (table->list->finder.stock || !lies_above(table->path.text, home->path.text)))
        return FOLDERS_WIN;
    if (make_splits || layout->request.data->images[0]) return table->labelled ? TABLE_WINS : BOTH_STAY;
    /* A table at the top of data without splits, whose images lie further down, gives their order. */
    const struct stock_folder *top = &layout->stock.folders[home->top];
    bool leads = !home->name[0] && top->branches == 1 && top->own_images == 0 &&
                 strcmp(path_parent(table->path.text).text, top->path) == 0 &&
                 table->list->table.rows[0].width > 1;
    if (layout->request.unlabelled) return leads ? TABLE_WINS : FOLDERS_WIN;
    if (!table->labelled) return home->labelled ? FOLDERS_WIN : BOTH_STAY;
    if (!has_classes(layout, home) || (home->doubt.code && table->list->columns.labels != LABELS_BY_FOLDER))
        return TABLE_WINS;
    if (choice != LAYOUT_LIKELIEST && !list_agrees_with_folders(table->list, table->split)) return CONFLICT;
    return leads && table->list->columns.labels == LABELS_IN_COLUMN ? TABLE_WINS : FOLDERS_WIN;
}

static bool refuse_conflict(const struct subset *table, const struct subset *home, struct error *err)
{
    const struct columns *columns = &table->list->columns;
    char column[200] = "";
    if (columns->labels == LABELS_IN_COLUMN)
        append_text(column, sizeof column, " for the labels in column %s,",
                    column_name(columns, &table->list->table, columns->label).text);
    return error_usage(err,
                       "%s and the folders in %s %s the images into different classes or splits; give "
                       "`--layout tables`%s or `--layout folders`",
                       table->path.text, home->path.text,
                       columns->labels == LABELS_IN_DOUBT ? "may put" : "put", column);
}

static bool settle_tables(struct data_layout *layout, struct error *err)
{
    bool make_splits = tables_make_splits(layout),
         *replaced = calloc(layout->subsets.count + 1, sizeof *replaced);
    bool ok = replaced || error_fail(err, "no memory for the data's index; free some memory");
    FOR_EACH_SUBSET (&layout->subsets, subset) {
        const struct subset *home = ok && subset->list ? home_of(layout, subset->list, subset->split) : NULL;
        enum verdict verdict = home ? judge(layout, subset, home, make_splits) : BOTH_STAY;
        if (ok && !home && subset->list && !subset->stated &&
            layout_is_of_folders(layout->request.data->layout) && layout->stock.image_count > 0)
            verdict = FOLDERS_WIN;
        if (verdict == TABLE_WINS) replaced[home - layout->subsets.items] = true;
        if (verdict == FOLDERS_WIN) {
            subset->format = FORMAT_NONE;
            if (subset->split == 0) ok = names_add(&layout->unused, subset->path.text, err);
        }
        if (verdict == CONFLICT) ok = refuse_conflict(subset, home, err);
    }
    FOR_EACH_SUBSET (&layout->subsets, subset)
        if (ok && replaced[subset - layout->subsets.items]) subset->format = FORMAT_NONE;
    free(replaced);
    return ok;
}

static bool is_read(const struct data_layout *layout, const char *file)
{
    for (size_t i = 0; i < layout->list_count; i++)
        if (strcmp(layout->lists[i]->path.text, file) == 0) return true;
    FOR_EACH_SUBSET (&layout->subsets, subset)
        if (strcmp(subset->label_file.text, file) == 0) return true;
    return false;
}

static bool list_unread(struct data_layout *layout, const struct names *files, struct error *err)
{
    for (size_t i = 0; i < files->count; i++) {
        const char *file = files->items[i];
        if ((is_list_name(file) || has_extension(file, "json mat")) && !is_read(layout, file) &&
            !is_about_one_image(&layout->stock, file) && !names_add(&layout->unread, file, err))
            return false;
    }
    return true;
}

bool image_subsets_find(struct data_layout *layout, struct error *err)
{
    const struct layout_request *request = &layout->request;
    struct stock *stock = &layout->stock;
    struct folder_rules rules = {request->train_name, request->val_name, request->data->layout,
                                 request->unlabelled, request->only_validation};
    struct names beside = {0};
    bool ok =
        folder_subsets_find(&layout->subsets, stock, &rules, err) &&
        (!request->labels[0] || take_stated_labels(layout, request->labels, request->only_validation, err)) &&
        (!request->val_labels[0] || take_stated_labels(layout, request->val_labels, true, err));
    if (rules.layout == LAYOUT_CLASS_FOLDERS && subsets_have_labels(&layout->subsets)) return ok;
    for (size_t i = 0; ok && i < stock->tables.count; i++)
        ok = take_table(layout, stock->tables.items[i], NULL, err);
    if (ok && stock->image_count > 0 && !subsets_have_labels(&layout->subsets))
        ok = take_tables_beside(layout, &beside, err);
    if (ok && stock->image_count > 0 && strcmp(path_name(stock->folders[0].path), "train") != 0 &&
        !request->unlabelled)
        ok = take_kaggle_labels(layout, err);
    ok = ok && settle_tables(layout, err);
    FOR_EACH_SUBSET (&layout->subsets, subset) {
        if (subset->format != FORMAT_FLAT_FOLDER) continue;
        find_labels_in_order(subset, &stock->tables);
        find_labels_in_order(subset, &beside);
    }
    names_free(&beside);
    return ok && list_unread(layout, &stock->tables, err) && list_unread(layout, &stock->others, err);
}

bool image_subsets_of_table(struct data_layout *layout, const char *path, struct error *err)
{
    const struct data_settings *data = layout->request.data;
    struct list *list;
    if ((data->images[0] && !stock_take(&layout->stock, data->images, err)) ||
        !open_list(layout, path, NULL, &list, err))
        return false;
    if (list) return add_list_subsets(layout, list, "", err);
    return error_usage(err,
                       "%s does not begin with lines that name an image, like \"cats/1.jpg cat\"; correct "
                       "the paths%s, or give their folder as --images",
                       path, data->path_column[0] ? " or --path-column" : "");
}
