/* Every image gets a key (identity.h), and the weights' record says which keys were trained on.
 *
 * The split is a function of the data and the record, and the record that it leaves gives the same split
 * again. So feeders agree, whether they have joined before or after the run's first checkpoint.
 *
 * In this file's names, "first" means release 0.1.0, which kept no record; see struct first_split. */
#include "feeder/validation.h"

#include <stdlib.h>
#include <xxhash.h>

#include "common/util.h"
#include "common/vector.h"
#include "feeder/hold_out.h"
#include "feeder/survey.h"

struct splitter {
    struct dataset *dataset;
    const struct data_settings *data;
    struct image_record *record;
    enum key_level level;
    struct identity *identities[SPLIT_COUNT]; /* For each of the data set's sets. */
    bool *marks;                              /* One for each sample of the larger set. */
    bool may_be_unlisted;                     /* 0.1.0 may have trained on these images. */
    struct scratch scratch;
};

static bool no_memory(struct error *err)
{
    return error_fail(err, "no memory to split the images; free some memory");
}

static bool splitter_begin(struct splitter *s, bool tolerant, struct error *err)
{
    const struct sample_set *sets = s->dataset->sets;
    s->level = identity_level(sets, SPLIT_COUNT);
    s->marks = calloc(MAX_OF(sets[SPLIT_TRAIN].count, sets[SPLIT_VAL].count) + 1, sizeof *s->marks);
    for (int set = 0; s->marks && set < SPLIT_COUNT; set++)
        if (!(s->identities[set] = identify_all(&sets[set], s->level, tolerant, err))) return false;
    return s->marks || no_memory(err);
}

static void splitter_end(struct splitter *s)
{
    for (int set = 0; set < SPLIT_COUNT; set++) free(s->identities[set]);
    free(s->marks);
    scratch_free(&s->scratch);
}

static const struct identity *identity_of(const struct splitter *s, const struct split_index *split,
                                          size_t index)
{
    return &s->identities[split->set - s->dataset->sets][split_place(split, index)];
}

/* Makes each split all of its set. */
static void use_whole_sets(struct dataset *dataset)
{
    for (int i = 0; i < SPLIT_COUNT; i++) {
        struct split_index *split = &dataset->splits[i];
        free(split->picks);
        split->picks = NULL;
        split->set = &dataset->sets[i];
        split->count = split->set->count;
    }
}

/* Makes `split` the samples of `set` whose mark is `wanted`. */
static bool pick(struct split_index *split, const struct sample_set *set, const bool *marks, bool wanted,
                 struct error *err)
{
    free(split->picks);
    *split = (struct split_index){.set = set, .picks = malloc((set->count + 1) * sizeof *split->picks)};
    for (size_t i = 0; split->picks && i < set->count; i++)
        if (marks[i] == wanted) split->picks[split->count++] = (uint32_t)i;
    return split->picks || no_memory(err);
}

/* Adds the keys of the split's images to `set`, less those that `skipped` marks if that is not NULL. */
static bool collect_keys(const struct splitter *s, const struct split_index *split, const bool *skipped,
                         struct key_set *set, struct error *err)
{
    struct keyed_sample *sorted = malloc((split->count + 1) * sizeof *sorted);
    size_t count = 0;
    for (size_t i = 0; sorted && i < split->count; i++)
        if (!skipped || !skipped[i]) sorted[count++].key = identity_of(s, split, i)->keys[s->level];
    bool ok = sorted ? keyed_samples_sort(sorted, count, err) : no_memory(err);
    uint64_t *keys = ok ? malloc((count + 1) * sizeof *keys) : NULL;
    for (size_t i = 0; keys && i < count; i++) keys[i] = sorted[i].key;
    free(sorted);
    ok = ok && (keys ? key_set_add(set, keys, count, err) : no_memory(err));
    free(keys);
    return ok;
}

/* The finest key that the record knows decides. */
static enum exposure look_up(const struct image_record *record, const struct identity *identity,
                             enum key_level level)
{
    for (int at = (int)level; at >= 0; at--) {
        if (key_set_has(&record->held_out, identity->keys[at])) return EXPOSURE_HELD_OUT;
        if (key_set_has(&record->trained, identity->keys[at])) return EXPOSURE_TRAINED;
    }
    return EXPOSURE_NONE;
}

/* Where the data has outgrown the record's level, a `thorough` answer reads the file to that level. */
static bool find_exposure(struct splitter *s, const struct split_index *split, size_t index, bool thorough,
                          enum exposure *exposure, struct error *err)
{
    *exposure = look_up(s->record, identity_of(s, split, index), s->level);
    if (*exposure != EXPOSURE_NONE || !thorough || s->record->finest <= s->level) return true;
    struct identity finer;
    if (!identify(split->set, split_sample(split, index), s->record->finest, &s->scratch, &finer, err))
        return false;
    *exposure = look_up(s->record, &finer, s->record->finest);
    return true;
}

static bool exposure_for_draw(void *context, size_t index, bool thorough, enum exposure *exposure,
                              struct error *err)
{
    struct splitter *s = context;
    const struct split_index whole = {.set = &s->dataset->sets[SPLIT_TRAIN]};
    *exposure = EXPOSURE_NONE;
    if (s->data->score_trained) return true;
    if (!find_exposure(s, &whole, index, thorough, exposure, err)) return false;
    /* Two images may share a coarse key, of which one was held out and the other trained on. */
    bool ambiguous = key_set_has(&s->record->trained, identity_of(s, &whole, index)->keys[s->level]);
    if (ambiguous || (s->may_be_unlisted && *exposure == EXPOSURE_NONE)) *exposure = EXPOSURE_TRAINED;
    return true;
}

static bool whole_key(struct splitter *s, const struct split_index *split, size_t index, uint64_t *key,
                      struct error *err)
{
    struct identity identity = *identity_of(s, split, index);
    bool read = s->level == KEY_OF_ALL_BYTES || identify(split->set, split_sample(split, index),
                                                         KEY_OF_ALL_BYTES, &s->scratch, &identity, err);
    *key = identity.keys[KEY_OF_ALL_BYTES];
    return read;
}

/* The keys, at the splitter's level and of all bytes, of the training images that may be in `val` too. */
static bool find_shared(struct splitter *s, const struct key_set *val, struct key_set shared[2],
                        struct error *err)
{
    const struct split_index *train = &s->dataset->splits[SPLIT_TRAIN];
    VECTOR(uint64_t) keys[2] = {{0}};
    bool ok = true;
    for (size_t i = 0; ok && i < train->count; i++) {
        uint64_t key = identity_of(s, train, i)->keys[s->level], whole = 0;
        if (!key_set_has(val, key)) continue;
        ok = whole_key(s, train, i, &whole, err) &&
             ((VECTOR_PUSH(&keys[0], key) && VECTOR_PUSH(&keys[1], whole)) || no_memory(err));
    }
    for (size_t i = 0; i < COUNT_OF(keys); i++) {
        ok = ok && key_set_add_unsorted(&shared[i], keys[i].items, keys[i].count, err);
        free(keys[i].items);
    }
    return ok;
}

/* Marks each image of the validation split that the weights have seen or that this job trains on. */
static bool mark_trained(struct splitter *s, struct error *err)
{
    const struct split_index *val = &s->dataset->splits[SPLIT_VAL];
    struct key_set keys = {0}, shared[2] = {{0}};
    bool ok = collect_keys(s, val, NULL, &keys, err) && find_shared(s, &keys, shared, err);
    for (size_t i = 0; ok && i < val->count; i++) {
        enum exposure exposure = EXPOSURE_NONE;
        uint64_t whole = 0;
        bool suspect = key_set_has(&shared[0], identity_of(s, val, i)->keys[s->level]);
        ok =
            find_exposure(s, val, i, true, &exposure, err) && (!suspect || whole_key(s, val, i, &whole, err));
        s->marks[i] = exposure == EXPOSURE_TRAINED || (suspect && key_set_has(&shared[1], whole));
    }
    key_set_free(&keys);
    for (size_t i = 0; i < COUNT_OF(shared); i++) key_set_free(&shared[i]);
    return ok;
}

/* Adds the present splits to the record, and counts the validation images that are not held out. */
static bool record_splits(struct splitter *s, bool drawn, struct error *err)
{
    struct image_record *record = s->record;
    const struct split_index *train = &s->dataset->splits[SPLIT_TRAIN], *val = &s->dataset->splits[SPLIT_VAL];
    if (!mark_trained(s, err)) return false;
    s->dataset->trained_in_val = 0;
    for (size_t i = 0; i < val->count; i++) s->dataset->trained_in_val += s->marks[i];
    record->drawn = drawn;
    record->finest = MAX_OF(record->finest, s->level);
    key_set_free(&record->held_out);
    bool doubtful = drawn && s->may_be_unlisted && s->data->score_trained;
    return (doubtful || collect_keys(s, val, s->marks, &record->held_out, err)) &&
           collect_keys(s, train, NULL, &record->trained, err);
}

static bool use_marks_as_hold_out(struct splitter *s, struct error *err)
{
    struct dataset *dataset = s->dataset;
    return pick(&dataset->splits[SPLIT_TRAIN], &dataset->sets[SPLIT_TRAIN], s->marks, false, err) &&
           pick(&dataset->splits[SPLIT_VAL], &dataset->sets[SPLIT_TRAIN], s->marks, true, err);
}

static struct hold_out_request request_for(struct splitter *s, double fraction, uint64_t seed)
{
    return (struct hold_out_request){.set = &s->dataset->sets[SPLIT_TRAIN],
                                     .class_count = s->dataset->data_info.class_count,
                                     .fraction = fraction,
                                     .seed = seed,
                                     .identities = s->identities[SPLIT_TRAIN],
                                     .level = s->level,
                                     .exposure = exposure_for_draw,
                                     .context = s};
}

/* Surveys the data as 0.1.0 would have split it. */
static bool survey_as_first(struct splitter *s, double fraction, struct survey_result *result,
                            struct error *err)
{
    const struct sample_set *sets = s->dataset->sets;
    struct hold_out_request request = request_for(s, fraction, 0);
    size_t held = 0;
    return (fraction == 0 || hold_out_draw_first(&request, NULL, &held, err)) &&
           survey_sets(sets, (size_t[]){sets[SPLIT_TRAIN].count - held, sets[SPLIT_VAL].count + held},
                       s->data, result, err);
}

static double first_fraction(const struct splitter *s)
{
    return s->dataset->sets[SPLIT_VAL].count ? 0 : s->record->first.fraction;
}

/* If this is the data of the record's run of 0.1.0, makes that run's splits and lists their images. */
static bool recall_first_split(struct splitter *s, bool *found, struct error *err)
{
    struct image_record *record = s->record;
    struct hold_out_request request = request_for(s, first_fraction(s), record->first.seed);
    struct survey_result survey = {0};
    *found = false;
    if (!record->first.use) return true;
    if (!survey_as_first(s, request.fraction, &survey, err)) return false;
    *found = survey.fingerprint == record->first.fingerprint;
    if (!*found) return true;
    key_set_free(&record->unlisted_classes);
    size_t count = 0;
    use_whole_sets(s->dataset);
    return (request.fraction == 0 ||
            (hold_out_draw_first(&request, s->marks, &count, err) && use_marks_as_hold_out(s, err))) &&
           record_splits(s, request.fraction > 0, err);
}

/* Without a list of images, the classes are all that tells related data from other data. */
static bool shares_unlisted_classes(const struct splitter *s)
{
    const struct key_set *unlisted = &s->record->unlisted_classes;
    const struct image_data_info *data_info = &s->dataset->data_info;
    size_t shared = 0;
    for (uint32_t i = 0; i < data_info->class_count; i++)
        shared += key_set_has(unlisted, class_key(data_info->class_names[i]));
    return shared > 0 && 2 * shared >= MIN_OF(unlisted->count, data_info->class_count);
}

static bool draw(struct splitter *s, const struct job *job, double fraction, struct error *err)
{
    struct hold_out_request request = request_for(s, fraction, (uint64_t)job->training.seed);
    size_t possible = 0;
    memset(s->marks, 0, request.set->count * sizeof *s->marks);
    if (!hold_out_draw(&request, s->marks, err) || !use_marks_as_hold_out(s, err) ||
        !hold_out_draw_first(&request, NULL, &possible, err))
        return false;
    s->dataset->wanted_in_val = possible;
    if (s->dataset->splits[SPLIT_VAL].count > 0) return true;
    if (possible > 0 && s->may_be_unlisted && !s->data->score_trained)
        return error_usage(
            err, "Belfry 0.1.0 trained these weights on the same classes and listed no images, and the "
                 "data has changed, so any that is held out now may have been trained on; go on for one "
                 "step on the earlier data first, or give new images as --val, or give --val none");
    if (vision_of(job)->data.val_split == 0) return true;
    if (possible > 0 && s->record->trained.count > 0)
        return error_usage(
            err,
            "--val-split %g finds no images that the weights have not been trained on; add new "
            "ones, or give --val none, or --score-trained",
            fraction);
    return error_usage(
        err, "--val-split %g holds out none of the %zu images in %zu classes%s; raise it, or give --val",
        fraction, request.set->count, request.class_count, possible ? ", since copies count as one" : "");
}

/* Takes the marked images out of the validation split. */
static bool leave_out_marked(struct splitter *s, struct error *err)
{
    struct dataset *dataset = s->dataset;
    struct split_index *val = &dataset->splits[SPLIT_VAL];
    uint32_t *picks = malloc((val->count + 1) * sizeof *picks);
    if (!picks) return no_memory(err);
    size_t count = 0;
    for (size_t i = 0; i < val->count; i++) {
        if (!s->marks[i])
            picks[count++] = (uint32_t)split_place(val, i);
        else if (dataset->left_out_of_val++ == 0)
            dataset->first_left_out = split_sample(val, i);
    }
    free(val->picks);
    *val = (struct split_index){val->set, picks, count};
    dataset->trained_in_val = 0;
    return true;
}

static uint64_t fingerprint_of(const struct splitter *s)
{
    const struct dataset *dataset = s->dataset;
    uint64_t hash = dataset->data_info.index_fingerprint;
    for (int set = 0; set < SPLIT_COUNT; set++)
        for (size_t i = 0; s->level > KEY_OF_NAME && i < dataset->sets[set].count; i++)
            hash = XXH3_64bits_withSeed(&s->identities[set][i].keys[s->level], sizeof(uint64_t), hash);
    const struct split_index *val = &dataset->splits[SPLIT_VAL];
    for (size_t i = 0; i < val->count; i++)
        hash = XXH3_64bits_withSeed(&(uint64_t){split_place(val, i)}, sizeof(uint64_t), hash);
    return hash;
}

static bool split_anew(struct splitter *s, const struct job *job, double fraction, struct error *err)
{
    s->may_be_unlisted = shares_unlisted_classes(s);
    use_whole_sets(s->dataset);
    if ((fraction > 0 && !draw(s, job, fraction, err)) || !record_splits(s, fraction > 0, err) ||
        (!s->data->score_trained && s->dataset->trained_in_val > 0 && !leave_out_marked(s, err)))
        return false;
    s->dataset->data_info.fingerprint = fingerprint_of(s);
    return true;
}

static bool split(struct splitter *s, const struct job *job, double fraction, struct error *err)
{
    struct image_data_info *data_info = &s->dataset->data_info;
    struct first_split *first = &s->record->first;
    struct survey_result survey;
    bool found = false;
    if (!survey_as_first(s, fraction, &survey, err) || !recall_first_split(s, &found, err)) return false;
    data_info->fingerprint = data_info->index_fingerprint = survey.fingerprint;
    data_info->image_size = survey.image_size;
    if (found && first->use == FIRST_SPLIT_OF_RUN && fraction == first_fraction(s) &&
        (fraction == 0 || first->seed == (uint64_t)job->training.seed))
        return true;
    /* Only the fingerprint stays, for image_record_continues. */
    *first = (struct first_split){.fingerprint = found || !first->use ? first->fingerprint : 0};
    return split_anew(s, job, fraction, err);
}

bool validation_split(struct dataset *dataset, const struct job *job, double fraction, bool tolerant,
                      struct image_record *record, struct error *err)
{
    struct splitter s = {.dataset = dataset, .data = &vision_of(job)->data, .record = record};
    bool ok = splitter_begin(&s, tolerant, err) && split(&s, job, fraction, err);
    splitter_end(&s);
    return ok;
}

/* For recall_first_split, which expects the one set to be the training set. */
static void swap_sets(struct splitter *s)
{
    struct sample_set *sets = s->dataset->sets, set = sets[0];
    struct identity *identities = s->identities[0];
    sets[0] = sets[1];
    sets[1] = set;
    s->identities[0] = s->identities[1];
    s->identities[1] = identities;
}

static bool choose(struct splitter *s, enum eval_choice choice, struct error *err)
{
    struct dataset *dataset = s->dataset;
    struct split_index *val = &dataset->splits[SPLIT_VAL];
    bool found = false;
    swap_sets(s);
    bool ok = recall_first_split(s, &found, err);
    swap_sets(s);
    use_whole_sets(dataset);
    dataset->may_be_trained = s->record->first.fraction > 0 && shares_unlisted_classes(s);
    enum exposure *exposures = ok ? calloc(val->count + 1, sizeof *exposures) : NULL;
    size_t counts[EXPOSURE_TRAINED + 1] = {0};
    ok = ok && (exposures || no_memory(err));
    for (size_t i = 0; ok && i < val->count; i++) {
        ok = find_exposure(s, val, i, true, &exposures[i], err);
        counts[exposures[i]]++;
    }
    /* Mostly the run's own images, from both of its sides. Other data may share a few with it. */
    bool is_runs_data = s->record->drawn && counts[EXPOSURE_HELD_OUT] > 0 && counts[EXPOSURE_TRAINED] > 0 &&
                        2 * counts[EXPOSURE_NONE] < val->count;
    dataset->is_hold_out = choice == EVAL_HELD_OUT && is_runs_data;
    for (size_t i = 0; ok && i < val->count; i++) {
        if (choice == EVAL_TRAINING)
            s->marks[i] = is_runs_data && exposures[i] == EXPOSURE_HELD_OUT;
        else if (dataset->is_hold_out)
            s->marks[i] = exposures[i] != EXPOSURE_HELD_OUT;
        else
            s->marks[i] = choice == EVAL_HELD_OUT && exposures[i] == EXPOSURE_TRAINED &&
                          counts[EXPOSURE_TRAINED] < val->count;
    }
    if (ok && choice == EVAL_HELD_OUT && !is_runs_data)
        ok = leave_out_marked(s, err);
    else if (ok)
        ok = pick(val, val->set, s->marks, false, err);
    dataset->trained_in_val = 0;
    for (size_t i = 0; ok && i < val->count; i++)
        dataset->trained_in_val += exposures[split_place(val, i)] == EXPOSURE_TRAINED;
    free(exposures);
    return ok;
}

bool validation_choose(struct dataset *dataset, const struct data_settings *data, enum eval_choice choice,
                       struct image_record *record, struct error *err)
{
    struct splitter s = {.dataset = dataset, .data = data, .record = record};
    use_whole_sets(dataset);
    bool ok = (record->trained.count == 0 && !record->first.use) ||
              (splitter_begin(&s, false, err) && choose(&s, choice, err));
    splitter_end(&s);
    return ok;
}
