/* Finds the network among all that a training script saved.
 *
 * Each stem marks one copy of a network, and what stands before the stem's name, such as
 * "state_dict.module.", is that copy's prefix. Every tensor is then part of the chosen backbone, part of
 * another copy, bookkeeping, the classifier, or a stray. A stray may be a layer that we do not compute, so
 * the classifier is not to be trusted while there is one. */
#include <ctype.h>
#include <stdlib.h>

#include "common/util.h"
#include "vision/weights/foreign/foreign.h"

enum { MAX_COPIES = 8, PREFIX_BYTES = 256, QUOTED_BYTES = 128 };

struct copy {
    char prefix[PREFIX_BYTES];
    const struct naming *naming;
    uintptr_t container;
};

enum role { BACKBONE, OTHER_COPY, BOOKKEEPING, HEAD, STRAY, ROLE_COUNT };

struct search {
    struct copy copies[MAX_COPIES];
    size_t count;
    const struct copy *chosen;
    enum role *roles; /* For each tensor. */
};

static const char *const average_words[] = {"ema", "swa", "averaged", "momentum", "encoder_k", NULL};
/* Modules that keep tensors of any shape, but compute nothing of the network. */
static const char *const state_words[] = {"optimizer", "optimizers", "optim", "scheduler",
                                          "queue",     "shadow",     NULL};
/* These keep scalars and vectors. With a kernel they are layers: EMA is also a kind of attention. */
static const char *const tally_words[] = {"criterion", "loss",  "metric", "metrics",  "step",
                                          "steps",     "epoch", "ema",    "averaged", NULL};

static bool has_word(const char *name, const char *const *words)
{
    for (; *words; words++)
        for (const char *at = strcasestr(name, *words); at; at = strcasestr(at + 1, *words))
            if ((at == name || !isalpha((unsigned char)at[-1])) &&
                !isalpha((unsigned char)at[strlen(*words)]))
                return true;
    return false;
}

/* The length of the whole modules that begin both names. */
static size_t shared_length(const char *prefix, const char *name)
{
    size_t shared = 0;
    for (size_t at = 0; prefix[at] && prefix[at] == name[at]; at++)
        if (name[at] == '.') shared = at + 1;
    return shared;
}

static bool find_copies(struct search *search, const struct tensor_file *file, struct error *err)
{
    for (const struct file_tensor *tensor = file->tensors; tensor < file->tensors + file->count; tensor++) {
        const struct naming *naming = naming_of_stem(tensor);
        size_t length = naming ? strlen(tensor->name) - strlen(naming->stem) : PREFIX_BYTES;
        if (length >= PREFIX_BYTES) continue;
        if (search->count == MAX_COPIES)
            return error_fail(err, "it holds more than %d networks; save one alone", MAX_COPIES);
        struct copy *copy = &search->copies[search->count++];
        *copy = (struct copy){.naming = naming, .container = tensor->container};
        copy_text(copy->prefix, length + 1, tensor->name);
    }
    return true;
}

/* The value of --skip-tensors that leaves `wanted` and not `other`. */
static const char *patterns_for(const struct copy *wanted, const struct copy *other, char text[QUOTED_BYTES])
{
    size_t shared = shared_length(wanted->prefix, other->prefix);
    bool is_outer = !other->prefix[shared];
    const char *prefix = is_outer ? wanted->prefix : other->prefix;
    snprintf(text, QUOTED_BYTES, "%s%.*s", is_outer ? "*,!" : "",
             (int)(shared + strcspn(prefix + shared, ".")), prefix);
    return text;
}

/* An average lags behind early in training, and some tools keep no batch-norm statistics in it. */
static bool choose_copy(struct search *search, struct weights *weights, struct error *err)
{
    const struct copy *trained[MAX_COPIES] = {search->copies, search->copies + 1}, *average = NULL;
    size_t count = 0;
    for (const struct copy *copy = search->copies; copy < search->copies + search->count; copy++) {
        if (has_word(copy->prefix, average_words))
            average = copy;
        else
            trained[count++] = copy;
    }
    search->chosen = trained[0];
    if (search->count == 1) return true;
    char first[QUOTED_BYTES], second[QUOTED_BYTES];
    if (count != 1)
        return error_usage(err,
                           "it holds two models or more; for the one with %s%s give --skip-tensors '%s', and "
                           "for the one with %s%s give --skip-tensors '%s'",
                           trained[0]->prefix, trained[0]->naming->stem,
                           patterns_for(trained[0], trained[1], first), trained[1]->prefix,
                           trained[1]->naming->stem, patterns_for(trained[1], trained[0], second));
    weights_note(
        weights,
        "its trained weights are used, not their moving average (%s*); for that, give --skip-tensors "
        "'%s'",
        average->prefix, patterns_for(average, search->chosen, first));
    return true;
}

static bool is_in_other_copy(const struct search *search, const char *name)
{
    size_t ours = shared_length(search->chosen->prefix, name);
    for (const struct copy *copy = search->copies; copy < search->copies + search->count; copy++) {
        size_t theirs = shared_length(copy->prefix, name);
        if (copy != search->chosen &&
            (theirs > ours || (theirs == ours && !copy->prefix[theirs] && search->chosen->prefix[ours])))
            return true;
    }
    return false;
}

static bool is_in_backbone(const struct copy *copy, const char *name, char ours[TENSOR_NAME_BYTES])
{
    return has_prefix(name, copy->prefix) &&
           naming_translate(copy->naming, name + strlen(copy->prefix), ours);
}

static enum role role_of(const struct search *search, const struct file_tensor *tensor)
{
    const struct copy *chosen = search->chosen;
    const char *rest = tensor->name + shared_length(chosen->prefix, tensor->name);
    char ours[TENSOR_NAME_BYTES];
    if (is_in_other_copy(search, tensor->name)) return OTHER_COPY;
    /* The profiler thop leaves these in every module. */
    if (has_suffix(rest, "total_ops") || has_suffix(rest, "total_params")) return BOOKKEEPING;
    if (is_in_backbone(chosen, tensor->name, ours)) return BACKBONE;
    if (has_word(rest, state_words) || (tensor->rank < 2 && has_word(rest, tally_words))) return BOOKKEEPING;
    if (has_suffix(rest, ".weight") || has_suffix(rest, ".bias")) return STRAY;
    /* Integers count things, and what is outside the state dictionary is no part of the model. */
    return tensor->type == ELEMENT_OTHER || tensor->container != chosen->container ? BOOKKEEPING : STRAY;
}

static bool is_linear(const struct file_tensor *tensor)
{
    return has_suffix(tensor->name, ".weight") && tensor->rank >= 2 &&
           tensor->count == tensor->shape[0] * tensor->shape[1];
}

/* The classifier is the only linear layer outside the backbone, whatever its name. */
static void find_head(struct search *search, struct weights *weights)
{
    const struct tensor_file *file = weights->file;
    size_t kernel = 0, count = 0;
    for (size_t i = 0; i < file->count; i++) {
        if (search->roles[i] != STRAY || !is_linear(&file->tensors[i])) continue;
        kernel = i;
        count++;
    }
    if (count != 1) return;
    const char *name = file->tensors[kernel].name;
    size_t length = strlen(name) - strlen("weight");
    search->roles[kernel] = HEAD;
    for (size_t i = 0; i < file->count; i++)
        if (strncmp(file->tensors[i].name, name, length) == 0 &&
            strcmp(file->tensors[i].name + length, "bias") == 0)
            search->roles[i] = HEAD;

    char usual[TENSOR_NAME_BYTES];
    snprintf(usual, sizeof usual, "%s.weight", search->chosen->naming->head);
    if (!has_suffix(name, usual))
        weights_note(weights, "its %.*s is taken as the classifier", (int)MIN_OF(length - 1, 100), name);
}

static void report_leftovers(const struct search *search, struct weights *weights)
{
    size_t counts[ROLE_COUNT] = {0};
    const char *first[ROLE_COUNT] = {0};
    for (size_t i = 0; i < weights->file->count; i++)
        if (counts[search->roles[i]]++ == 0) first[search->roles[i]] = weights->file->tensors[i].name;
    size_t unused = counts[BOOKKEEPING] + counts[STRAY];
    if (unused > 0)
        weights_note(weights, "%.100s%s passed over, as no part of the model",
                     counts[STRAY] ? first[STRAY] : first[BOOKKEEPING],
                     unused > 1 ? " and further tensors are" : " is");
    if (counts[STRAY] > 0)
        error_fail(
            &weights->head_fault,
            "%s has %.100s (%zu such tensors), and a built-in model has only one linear layer besides "
            "its backbone; if they do not affect its answers, name them in --skip-tensors, or else train "
            "a new head with `belfry train --recipe linear-probe`",
            weights->path, first[STRAY], counts[STRAY]);
}

static bool rename_all(const struct search *search, struct weights *weights)
{
    const struct copy *chosen = search->chosen;
    for (size_t i = 0; i < weights->file->count; i++) {
        struct file_tensor *tensor = &weights->file->tensors[i];
        enum role role = search->roles[i];
        char ours[TENSOR_NAME_BYTES];
        const char *name = tensor->name + shared_length(chosen->prefix, tensor->name);
        if (role == BACKBONE && is_in_backbone(chosen, tensor->name, ours)) name = ours;
        /* A run records this digest, so a head counts under the name that it has in the file. */
        if (role != OTHER_COPY && role != BOOKKEEPING) weights->digest += safetensors_digest_of(tensor, name);
        if (role == HEAD) {
            snprintf(ours, sizeof ours, "%s%s", chosen->naming->head, strrchr(tensor->name, '.'));
            name = ours;
        }
        if (!rename_tensor(tensor, role == BACKBONE || role == HEAD ? name : NULL)) return false;
    }
    return true;
}

bool network_extract(struct weights *weights, struct error *err)
{
    struct tensor_file *file = weights->file;
    struct search search = {0};
    if (!find_copies(&search, file, err)) return false;
    if (search.count == 0) return true; /* No model will fit. */
    if (!choose_copy(&search, weights, err)) return false;
    search.roles = calloc(file->count, sizeof *search.roles);
    if (!search.roles) return error_fail(err, "no memory to read it; free some");
    for (size_t i = 0; i < file->count; i++) search.roles[i] = role_of(&search, &file->tensors[i]);
    find_head(&search, weights);
    report_leftovers(&search, weights);
    bool renamed = rename_all(&search, weights);
    free(search.roles);
    return renamed ? tensor_file_sort(file, err) : error_fail(err, "no memory to read it; free some");
}
