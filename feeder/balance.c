#include "feeder/balance.h"

#include <math.h>
#include <stdlib.h>

#include "common/random.h"
#include "common/util.h"
#include "feeder/order.h"

struct group {
    uint64_t class_size;          /* With several labels, it also counts images that are in other groups. */
    uint64_t first_image, images; /* In `members`. */
    uint64_t first_place, places; /* In a pass. */
};

struct balance {
    uint64_t seed;
    struct group *groups; /* One for each class, and a last for the images without a label. */
    size_t group_count;
    uint32_t *members; /* Indices in the split, by group. */
};

static struct group *group_of(const struct balance *balance, const struct sample *sample)
{
    return &balance->groups[sample->label == NO_LABEL ? balance->group_count - 1 : (size_t)sample->label];
}

static void fill_groups(struct balance *balance, const struct split_index *train,
                        const uint64_t *class_counts)
{
    for (size_t i = 0; i + 1 < balance->group_count; i++) balance->groups[i].class_size = class_counts[i];
    for (size_t i = 0; i < train->count; i++) group_of(balance, split_sample(train, i))->images++;
    /* Each group is filled from its end, which leaves first_image at its beginning. */
    for (size_t i = 0, end = 0; i < balance->group_count; i++)
        balance->groups[i].first_image = end += balance->groups[i].images;
    for (size_t i = train->count; i-- > 0;)
        balance->members[--group_of(balance, split_sample(train, i))->first_image] = (uint32_t)i;

    /* Images without a label, which may be damaged records, are no rare class. They weigh as little as those
     * of the commonest class. */
    struct group *unlabelled = &balance->groups[balance->group_count - 1];
    unlabelled->class_size = unlabelled->images;
    for (const struct group *group = balance->groups; group < unlabelled; group++)
        unlabelled->class_size = MAX_OF(unlabelled->class_size, group->class_size);
}

static double weight_of(const struct group *group, double power)
{
    return group->images ? (double)group->images / pow((double)group->class_size, power) : 0;
}

/* Each group with images gets one place, so that none is left out for good. The rest go by weight. */
static void share_places(struct balance *balance, uint64_t places, double power)
{
    struct group *end = balance->groups + balance->group_count;
    double total = 0, so_far = 0;
    for (const struct group *group = balance->groups; group < end; group++) {
        total += weight_of(group, power);
        places -= group->images > 0;
    }
    uint64_t shared = 0, next_place = 0;
    for (struct group *group = balance->groups; group < end; group++) {
        so_far += weight_of(group, power);
        uint64_t share = (uint64_t)llround(so_far / total * (double)places) - shared;
        shared += share;
        group->first_place = next_place;
        group->places = share + (group->images > 0);
        next_place += group->places;
    }
}

struct balance *balance_create(const struct split_index *train, const uint64_t *class_counts,
                               uint32_t class_count, double power, uint64_t seed, struct error *err)
{
    struct balance *balance = malloc(sizeof *balance);
    if (balance)
        *balance = (struct balance){.seed = seed,
                                    .groups = calloc((size_t)class_count + 1, sizeof *balance->groups),
                                    .group_count = (size_t)class_count + 1,
                                    .members = malloc(train->count * sizeof *balance->members)};
    if (!balance || !balance->groups || !balance->members) {
        balance_destroy(balance);
        error_fail(err, "no memory to balance %zu images; free some memory", train->count);
        return NULL;
    }
    fill_groups(balance, train, class_counts);
    share_places(balance, train->count, power);
    return balance;
}

void balance_destroy(struct balance *balance)
{
    if (!balance) return;
    free(balance->groups);
    free(balance->members);
    free(balance);
}

/* The last group that begins at or before the place, which is never one without places. */
static size_t group_at(const struct balance *balance, uint64_t place)
{
    size_t low = 0, high = balance->group_count;
    while (high - low > 1) {
        size_t middle = (low + high) / 2;
        if (balance->groups[middle].first_place <= place)
            low = middle;
        else
            high = middle;
    }
    return low;
}

uint64_t balance_index(const struct balance *balance, uint64_t pass, uint64_t place)
{
    size_t number = group_at(balance, place);
    const struct group *group = &balance->groups[number];
    uint64_t seed = random_stream(balance->seed, RANDOM_BALANCE, 0, number).key;
    uint64_t draw = pass * group->places + place - group->first_place;
    return balance->members[group->first_image +
                            shuffled_index(seed, draw / group->images, draw % group->images, group->images)];
}
