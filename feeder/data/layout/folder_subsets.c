#include "feeder/data/layout/folder_subsets.h"

#include <ctype.h>

#include "common/util.h"

struct search {
    struct subsets *subsets;
    struct stock *stock;
    const struct folder_rules *rules;
    struct error *err;
    bool inside_split;
};

#define FOR_EACH_BRANCH(stock, child, parent)                                                                \
    FOR_EACH_CHILD (stock, child, parent)                                                                    \
        if ((stock)->folders[child].all_images > 0)

static const char *name_of(const struct stock *stock, size_t folder)
{
    return path_name(stock->folders[folder].path);
}

static bool is_stated(const struct folder_rules *rules, const char *name)
{
    return is_listed(name, rules->train_name) || is_listed(name, rules->val_name);
}

/* Whether a folder's folders are splits. One called "train" or "bullet_train" may be a class like its
 * neighbours. */
static bool holds_splits(const struct search *search, size_t folder)
{
    size_t exact[HINT_COUNT] = {0}, within[HINT_COUNT] = {0};
    FOR_EACH_BRANCH (search->stock, child, folder) {
        if (is_stated(search->rules, name_of(search->stock, child))) return true;
        exact[split_hint_exact(name_of(search->stock, child))]++;
        within[split_hint_within(name_of(search->stock, child))]++;
    }
    size_t branches = search->stock->folders[folder].branches;
    if (exact[HINT_TRAIN] && exact[HINT_VAL] + exact[HINT_TEST]) return true;
    if (within[HINT_TRAIN] && within[HINT_VAL] + within[HINT_TEST]) return 2 * within[HINT_NONE] < branches;
    return branches > (search->inside_split ? 1 : 0) && exact[HINT_NONE] == 0;
}

static bool has_mostly_own_images(const struct stock_folder *folder)
{
    return 2 * folder->own_images > folder->all_images;
}

/* Looks through folders that only wrap another, perhaps beside a cover picture. */
static size_t unwrap(const struct search *search, size_t folder)
{
    const struct stock *stock = search->stock;
    if (stock->folders[folder].branches != 1 || has_mostly_own_images(&stock->folders[folder]) ||
        holds_splits(search, folder))
        return folder;
    FOR_EACH_BRANCH (stock, child, folder) folder = child;
    return unwrap(search, folder);
}

/* Two names that the folders in a class have in common with another class's, or with the classes themselves.
 */
static bool find_repeated_names(const struct stock *stock, size_t folder, size_t repeated[2],
                                struct error *err)
{
    struct string_map seen = {0};
    bool ok = true;
    FOR_EACH_BRANCH (stock, class, folder) ok = ok && string_map_add(&seen, name_of(stock, class), 0, err);
    FOR_EACH_BRANCH (stock, class, folder) {
        if (repeated[1]) break;
        repeated[0] = 0;
        FOR_EACH_BRANCH (stock, inner, class) {
            if (!repeated[1] && string_map_find(&seen, name_of(stock, inner)))
                repeated[repeated[0] != 0] = inner;
            ok = ok && string_map_add(&seen, name_of(stock, inner), 0, err);
        }
    }
    string_map_free(&seen);
    return ok;
}

/* As in a/abbey and a/airfield, where the letters only keep the folders small. */
static bool is_alphabetical_index(const struct stock *stock, size_t folder)
{
    FOR_EACH_BRANCH (stock, class, folder) {
        const char *name = name_of(stock, class);
        if (!isalpha((unsigned char)name[0]) || name[1] || stock->folders[class].own_images > 0) return false;
        FOR_EACH_BRANCH (stock, inner, class)
            if (strncasecmp(name_of(stock, inner), name, 1) != 0) return false;
    }
    return true;
}

/* A folder like part1 or crop_part1, but not a numbered class like 012.Scottish_Fold; 0 if there is none. */
static size_t find_numbered_part(const struct stock *stock, size_t folder)
{
    static const char digits[] = "0123456789";
    FOR_EACH_BRANCH (stock, class, folder) {
        const char *name = name_of(stock, class);
        if (has_word(name, "part batch shard chunk fold") && strpbrk(name + strspn(name, digits), digits))
            return class;
    }
    return 0;
}

/* As in boxes_train and boxes_test, however many other folders lie beside them. */
static void doubt_pair_of_splits(struct subset *subset, const struct stock *stock, bool only_validation)
{
    FOR_EACH_BRANCH (stock, train, subset->classes) {
        if (split_hint_within(name_of(stock, train)) != HINT_TRAIN) continue;
        struct path rest = without_split_words(name_of(stock, train));
        FOR_EACH_BRANCH (stock, other, subset->classes) {
            if (split_hint_within(name_of(stock, other)) <= HINT_TRAIN ||
                strcasecmp(without_split_words(name_of(stock, other)).text, rest.text) != 0)
                continue;
            error_usage(&subset->doubt,
                        "%s and %s look like splits, not classes; give `--%s-name %s`, or `--layout folders` "
                        "if they are classes",
                        stock->folders[train].path, stock->folders[other].path,
                        only_validation ? "val" : "train",
                        shell_word(name_of(stock, only_validation ? other : train)).text);
            return;
        }
    }
}

static bool find_doubt(struct subset *subset, const struct stock *stock, bool only_validation,
                       struct error *err)
{
    const char *path = subset->path.text;
    struct error *doubt = &subset->doubt;
    doubt_pair_of_splits(subset, stock, only_validation);
    if (doubt->code) return true;
    size_t repeated[2] = {0};
    if (!find_repeated_names(stock, subset->classes, repeated, err)) return false;
    if (repeated[1]) {
        const char *class = stock->folders[stock->folders[repeated[0]].parent].path,
                   *inner = name_of(stock, repeated[0]);
        error_usage(doubt,
                    "%s holds folders %s and %s, whose names recur in %s, so they may be the classes, or "
                    "splits, or images beside masks; "
                    "give `--layout inner-names` if they are the classes, `--layout inner-folders` if each "
                    "is a class of its own, `--data %s` for that folder alone, ",
                    class, inner, name_of(stock, repeated[1]), path, shell_word(class).text);
        FOR_EACH_BRANCH (stock, other, stock->folders[repeated[0]].parent) {
            const enum split_hint hint = split_hint_within(name_of(stock, other));
            if (only_validation ? hint > HINT_TRAIN : hint == HINT_TRAIN) inner = name_of(stock, other);
        }
        if (!subset->name[0] && only_validation)
            append_text(doubt->message, sizeof doubt->message,
                        "`--val-name %s` for that folder of each class, ", shell_word(inner).text);
        else if (!subset->name[0])
            append_text(doubt->message, sizeof doubt->message,
                        "`--train-name %s` for that folder of each class, --train-name and --val-name for "
                        "folders that are splits, ",
                        shell_word(inner).text);
        append_text(doubt->message, sizeof doubt->message,
                    "or `--layout folders` if each folder in %s is one class", path);
        return true;
    }
    size_t part = find_numbered_part(stock, subset->classes);
    if (part)
        error_usage(doubt,
                    "the folders in %s, such as %s, look like parts of a download, not classes; give a table "
                    "of paths and labels as --labels, or `--layout folders` if they are classes",
                    path, name_of(stock, part));
    if (is_alphabetical_index(stock, subset->classes))
        error_usage(doubt,
                    "the folders in %s look like an index by first letter; give `--layout inner-folders` if "
                    "the classes are inside them, "
                    "or `--layout folders` if each letter is a class",
                    path);
    FOR_EACH_BRANCH (stock, class, subset->classes) {
        const char *name = name_of(stock, class);
        if (is_image_folder_name(name) || split_hint_exact(name) > HINT_TRAIN ||
            (split_hint_within(name) != HINT_NONE && stock->folders[class].branches > 1))
            error_usage(doubt,
                        "%s does not look like a class, though it lies beside other folders with images; "
                        "give `--data %s` for it alone, "
                        "or `--layout folders` if it is one",
                        stock->folders[class].path, shell_word(stock->folders[class].path).text);
    }
    return true;
}

/* As in cat/train and cat/test: each class is divided, by split words or by a name that the user gave. */
static bool classes_hold_splits(const struct search *search, size_t folder)
{
    const struct folder_rules *rules = search->rules;
    const char *stated = rules->only_validation ? rules->val_name : rules->train_name;
    bool all = true;
    FOR_EACH_BRANCH (search->stock, class, folder) {
        all &= search->stock->folders[class].own_images == 0;
        FOR_EACH_BRANCH (search->stock, inner, class) {
            if (is_listed(name_of(search->stock, inner), stated)) return true;
            all &= split_hint_exact(name_of(search->stock, inner)) != HINT_NONE;
        }
    }
    return all;
}

static void note_split(struct stock *stock, size_t folder, const char *split)
{
    for (size_t i = folder; i < stock->folders[folder].end; i++) stock->folders[i].split_name = split;
}

static bool add_subsets_inside_classes(const struct search *search, size_t top, size_t folder)
{
    struct stock *stock = search->stock;
    size_t first = search->subsets->count;
    FOR_EACH_BRANCH (stock, class, folder) {
        FOR_EACH_BRANCH (stock, inner, class) {
            const char *name = name_of(stock, inner);
            note_split(stock, inner, name);
            size_t at = first;
            while (at < search->subsets->count && strcasecmp(search->subsets->items[at].name, name) != 0)
                at++;
            if (at < search->subsets->count ||
                (split_hint_exact(name) == HINT_NONE && !is_stated(search->rules, name)))
                continue;
            struct subset *subset = subsets_add(search->subsets, FORMAT_CLASS_FOLDERS, name,
                                                stock->folders[folder].path, search->err);
            if (!subset) return false;
            subset->top = top;
            subset->classes = folder;
            subset->inside_classes = true;
        }
    }
    return true;
}

/* A lone folder of images is a class, unless its name says that it is none. */
static bool is_lone_class(const struct stock *stock, size_t top, size_t folder)
{
    const char *name = name_of(stock, folder);
    enum split_hint hint = split_hint_within(name);
    return folder != top && !is_image_folder_name(name) &&
           (hint == HINT_NONE || hint != split_hint_within(name_of(stock, top))) &&
           strcmp(name, name_of(stock, stock->folders[folder].parent)) != 0;
}

/* `split` is the name of the split that `top` is, or NULL. */
static bool search_folder(const struct search *search, size_t top, const char *split)
{
    struct stock *stock = search->stock;
    const struct folder_rules *rules = search->rules;
    bool top_has_classes = rules->layout == LAYOUT_CLASS_FOLDERS && stock->folders[top].branches > 0;
    size_t folder = top_has_classes ? top : unwrap(search, top);
    if (!top_has_classes && holds_splits(search, folder) && !has_mostly_own_images(&stock->folders[folder])) {
        /* Further down, a folder that bears a split's stated name is a class. */
        struct folder_rules below = {"", "", rules->layout, rules->unlabelled, rules->only_validation};
        struct search inner = {search->subsets, stock, &below, search->err, true};
        FOR_EACH_BRANCH (stock, child, folder) {
            const char *name = name_of(stock, child);
            if ((split_hint_within(name) != HINT_NONE || is_stated(rules, name)) &&
                !search_folder(&inner, child, name))
                return false;
        }
        return true;
    }
    note_split(stock, top, split);
    bool several = top_has_classes ||
                   (stock->folders[folder].branches > 1 && !has_mostly_own_images(&stock->folders[folder]));
    if (several && !rules->unlabelled)
        FOR_EACH_CHILD (stock, class, folder)
            for (size_t i = class; i < stock->folders[class].end; i++)
                stock->folders[i].class_name = name_of(stock, class);
    if (several && !split && !top_has_classes && rules->layout != LAYOUT_LIKELIEST &&
        classes_hold_splits(search, folder))
        return add_subsets_inside_classes(search, top, folder);

    bool classes = !rules->unlabelled && (several || is_lone_class(stock, top, folder));
    size_t parent = several ? folder : stock->folders[folder].parent;
    struct subset *subset =
        subsets_add(search->subsets, classes ? FORMAT_CLASS_FOLDERS : FORMAT_FLAT_FOLDER, split ? split : "",
                    stock->folders[classes ? parent : top].path, search->err);
    if (!subset) return false;
    subset->top = top;
    subset->classes = several ? folder : classes ? parent : top;
    subset->labelled = classes || rules->unlabelled;
    subset->inner_classes = rules->layout == LAYOUT_INNER_FOLDERS || rules->layout == LAYOUT_INNER_NAMES;
    subset->inner_names = rules->layout == LAYOUT_INNER_NAMES;
    return !classes || layout_is_of_folders(rules->layout) || rules->layout == LAYOUT_LIKELIEST ||
           find_doubt(subset, stock, rules->only_validation, search->err);
}

bool folder_subsets_find(struct subsets *subsets, struct stock *stock, const struct folder_rules *rules,
                         struct error *err)
{
    return stock->image_count == 0 ||
           search_folder(&(struct search){subsets, stock, rules, err, false}, 0, NULL);
}
