#include "feeder/data/layout/splits.h"

#include <stdlib.h>

#include "common/log.h"
#include "common/util.h"
#include "feeder/data/layout/companions.h"
#include "feeder/data/layout/unexplained.h"
#include "feeder/data/several_labels.h"
#include "feeder/data/table/list_labels.h"

enum { UNFIT = 100 };

/* Lower is better. A name that the user gave decides; else a plain "train" comes before "train_extra", and a
 * validation split before a test split. A subset with labels comes before one of its kind without. */
static int rank_of(const struct subset *subset, enum split split, const char *stated)
{
    enum split_hint wanted = split_hint_exact(stated);
    int unlabelled = !subset->labelled, loose = split_hint_exact(subset->name) == HINT_NONE;
    if (subset->use) return UNFIT;
    if (is_listed(subset->name, stated)) return unlabelled;
    if (stated[0]) return wanted != HINT_NONE && subset->hint == wanted ? 2 + 2 * unlabelled + loose : UNFIT;
    if ((subset->hint > HINT_TRAIN) != (split == SPLIT_VAL)) return UNFIT;
    if (split == SPLIT_VAL) return 4 * (int)subset->hint + 2 * unlabelled + loose;
    return 4 * unlabelled + (subset->stated ? 0 : subset->hint == HINT_NONE ? 3 : 1 + loose);
}

/* Appends the flag that chooses this subset among its rivals. */
static void offer(const struct data_layout *layout, const struct subset *subset, enum subset_use use,
                  char *text, size_t capacity)
{
    bool name_is_its_own = subset->name[0], train = use == USED_FOR_TRAINING;
    FOR_EACH_SUBSET (&layout->subsets, other)
        name_is_its_own &= other == subset || strcasecmp(other->name, subset->name) != 0;
    struct path place = path_parent(subset->path.text);
    if (subset->shards.count == 0 || layout->stock.folder_count == 0 ||
        strcmp(place.text, layout->stock.folders[0].path) == 0)
        place = subset->path;
    append_text(text, capacity, "%s", text[0] ? " or " : "");
    if (name_is_its_own)
        append_text(text, capacity, "`--%s-name %s`", train ? "train" : "val", shell_word(subset->name).text);
    else if (!subset->name[0] && !subset->list && subset->shards.count == 0)
        append_text(text, capacity, "`--layout folders`");
    else
        append_text(text, capacity, "`--%s %s`", train || layout->request.only_validation ? "data" : "val",
                    shell_word(place.text).text);
}

static struct subset *first_used(const struct data_layout *layout, enum subset_use use)
{
    FOR_EACH_SUBSET (&layout->subsets, subset)
        if (subset->use == use) return subset;
    return NULL;
}

/* Puts the subset that is likeliest to be `split` to a use, or all that `stated` names. There may be none. */
static bool choose(struct data_layout *layout, enum split split, const char *stated, enum subset_use use,
                   struct error *err)
{
    int best = UNFIT;
    FOR_EACH_SUBSET (&layout->subsets, subset) best = MIN_OF(best, rank_of(subset, split, stated));
    if (best == UNFIT && !stated[0]) return true;
    char flags[700] = "";
    size_t count = 0;
    FOR_EACH_SUBSET (&layout->subsets, subset) {
        if (rank_of(subset, split, stated) != best) continue;
        if (subset->name[0] || best < UNFIT) offer(layout, subset, use, flags, sizeof flags);
        if (best < UNFIT) subset->use = use;
        count++;
        if (!stated[0] && layout->request.data->layout == LAYOUT_LIKELIEST) break;
    }
    const char *path = layout->request.path;
    const struct subset *first = first_used(layout, use);
    if (!first)
        return error_usage(err, "%s has no split called %s; give %s", path, stated,
                           flags[0] ? flags : "no split's name");
    for (const char *name = stated; strchr(stated, ',') && name; name = strchr(name + 1, ',')) count--;
    if (strchr(stated, ',') && count != 0)
        return error_usage(err, "%s does not have each of the splits %s once; correct the names", path,
                           stated);
    return count <= 1 || !first->labelled || is_listed(first->name, stated) ||
           error_usage(err, "%s has %zu subsets that could be the %s split; give %s", path, count,
                       use == USED_FOR_TRAINING ? "training" : "validation", flags);
}

static bool refuse_unlabelled(const struct data_layout *layout, const struct subset *subset,
                              struct error *err)
{
    const char *column = layout->request.data->label_column;
    if (subset->list && column[0])
        return error_usage(err, "%s has no labels in a column called %s; correct --label-column",
                           subset->path.text, column);
    if (subset->list)
        return error_usage(
            err, "%s names images but no labels; write one after each path, or give --label-column NAME",
            subset->path.text);
    return error_usage(
        err,
        "%s holds images but no labels; move them into a folder for each of two classes or more, or put a "
        "labels.txt among them with lines like \"1.jpg cat\", or pre-train with --recipe moco-v2%s",
        subset->path.text,
        layout->stock.folders[subset->top].branches > 1 || subset->name[0]
            ? ", or give --layout class-folders if each folder in --data is a class"
            : "");
}

static bool index_split(const struct data_layout *layout, enum subset_use use, struct sample_set *set,
                        char *source, size_t capacity, struct error *err)
{
    FOR_EACH_SUBSET (&layout->subsets, subset) {
        if (subset->use != use) continue;
        if (!subset->labelled) return refuse_unlabelled(layout, subset, err);
        if (subset->doubt.code) return error_usage(err, "%s", subset->doubt.message);
        if (subset->format == FORMAT_CLASS_FOLDERS && layout->request.data->layout == LAYOUT_AUTO &&
            !companions_check(subset, &layout->stock, err))
            return false;
        if (source[0]) append_text(source, capacity, "; and ");
        if (!subset_index(subset, &layout->stock, layout->request.data, set, source, capacity, err))
            return false;
    }
    return true;
}

static bool choose_training(struct data_layout *layout, struct error *err)
{
    const struct layout_request *request = &layout->request;
    if (!choose(layout, SPLIT_TRAIN, request->train_name, USED_FOR_TRAINING, err)) return false;
    if (first_used(layout, USED_FOR_TRAINING)) return true;
    if (layout->list_count > 0 && layout->stock.image_count > 0 && !reading_is_stated(request))
        return error_usage(err,
                           "%s lists images for validation or testing, but nothing lists those for training; "
                           "write train.txt for them, or give `--layout folders` or `--layout tables`",
                           layout->lists[0]->path.text);
    if (!choose(layout, SPLIT_VAL, "", USED_FOR_TRAINING, err)) return false;
    const struct subset *taken = first_used(layout, USED_FOR_TRAINING);
    if (taken) log_warning("%s has no training split; taking %s as one", request->path, taken->path.text);
    return taken || error_usage(err, "%s has nothing to train on; give other data", request->path);
}

static bool index_training(struct data_layout *layout, struct sample_set *set, struct reading *reading,
                           struct error *err)
{
    const struct layout_request *request = &layout->request;
    if (!choose_training(layout, err)) return false;
    const struct subset *first = first_used(layout, USED_FOR_TRAINING);
    if (first->list)
        copy_text(reading->label_heading, sizeof reading->label_heading, list_label_heading(first->list));
    int32_t label;
    set->ignores_labels = request->unlabelled;
    return (!request->unlabelled ||
            samples_add_label(set, UNLABELLED_CLASS, NO_NUMBER, request->path, 0, &label, err)) &&
           index_split(layout, USED_FOR_TRAINING, set, reading->sources[SPLIT_TRAIN],
                       sizeof reading->sources[0], err) &&
           unexplained_check(layout, first, set, err);
}

static bool index_validation(struct data_layout *layout, struct sample_set *set, struct reading *reading,
                             struct error *err)
{
    const struct layout_request *request = &layout->request;
    FOR_EACH_SUBSET (&layout->subsets, subset)
        if (subset->list && !subset->stated && subset->use != USED_FOR_TRAINING)
            subset->labelled =
                subset->labelled && list_has_labels(subset->list, subset->split, reading->label_heading);
    if (!request->val_name[0] && !choose(layout, SPLIT_VAL, "", USED_FOR_VALIDATION, err)) return false;
    if (request->only_validation && !first_used(layout, USED_FOR_VALIDATION) &&
        !choose(layout, SPLIT_TRAIN, "", USED_FOR_VALIDATION, err))
        return false;
    const struct subset *first = first_used(layout, USED_FOR_VALIDATION);
    if (!first)
        return !request->only_validation ||
               error_usage(err, "%s has nothing to evaluate on; give other data", request->path);
    if (index_split(layout, USED_FOR_VALIDATION, set, reading->sources[SPLIT_VAL], sizeof reading->sources[0],
                    err)) {
        if (first->hint != HINT_NONE || request->val_name[0])
            copy_text(reading->val_name, sizeof reading->val_name, first->name);
        return true;
    }
    if (request->only_validation) return false;
    if (first->hint != HINT_TEST || request->val_name[0] || (first->labelled && !set->lacks_labels)) {
        error_format(err, err->code, "%s, or give --val none", err->message);
        return false;
    }
    /* A competition's test images have no labels. */
    samples_free(set);
    FOR_EACH_SUBSET (&layout->subsets, subset) {
        if (subset->use != USED_FOR_VALIDATION) continue;
        subset->use = UNUSED;
        subset->labelled = false;
    }
    return true;
}

bool splits_index(const struct layout_request *request, struct sample_set *train, struct sample_set *val,
                  struct reading *reading, struct error *err)
{
    struct data_layout layout;
    split_hints_know_later_words(request->data->layout != LAYOUT_LIKELIEST);
    /* A split that the user names for validation is not up for training. */
    bool ok =
        layout_find(&layout, request, err) &&
        (!request->val_name[0] || choose(&layout, SPLIT_VAL, request->val_name, USED_FOR_VALIDATION, err)) &&
        (!train || index_training(&layout, train, reading, err)) &&
        (!train || !val || several_labels_follow(val, train, err)) &&
        (!val || index_validation(&layout, val, reading, err)) &&
        unexplained_note(&layout, first_used(&layout, train ? USED_FOR_TRAINING : USED_FOR_VALIDATION),
                         reading, err);
    layout_free(&layout);
    split_hints_know_later_words(true);
    return ok;
}

void reading_free(struct reading *reading)
{
    names_free(&reading->left_out);
    names_free(&reading->stray);
}
