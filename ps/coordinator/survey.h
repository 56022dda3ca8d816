/* survey.h: asks the shards what they hold. Every generation begins with that.
 *
 * A shard answers a Survey with an Inventory: which chunks it has of which state, and the last memo that it
 * was given (memo.h). So the chief need not track who holds what, and a new chief finds out in the same way.
 *
 * A survey also carries the chief's ballot, and the answer the highest that the shard has ever seen. A chief
 * that hears of a higher one takes a higher one still, and asks again; council.h says what that is for. */
#pragma once
#include "ps/coordinator/lifecycle.h"

struct survey {
    const struct context *context;
    const struct member_list *members; /* Each shard's entry points to its answer. */
    struct lifecycle *lifecycle;

    uint64_t number; /* Of the present survey. */
    uint64_t ballot; /* A count in the upper half, and part of the chief's identity in the lower. */
};

/* Once the pointers to the lower parts are set. */
void survey_init(struct survey *survey);

/* Forgets all answers, and asks every ready shard. */
void survey_begin(struct survey *survey);
/* For a shard that has become ready since. */
void survey_ask(const struct survey *survey, const struct member_entry *shard);
/* False if the message is invalid. */
bool survey_on_inventory(struct survey *survey, struct member_entry *shard, const Wire__Inventory *inventory);
void survey_forget_member(struct member_entry *member);

/* Whether every ready shard has answered, the chief's own among them. */
bool survey_is_complete(const struct survey *survey);
bool survey_has_answer_from(const struct survey *survey, uint64_t identity);
/* Whether --ps shards that mean to stay have answered. */
bool survey_has_enough_servers(const struct survey *survey);
/* NULL if no shard has one. */
const Wire__Memo *survey_newest_memo(const struct survey *survey);

/* For each chunk, whether this shard has it of that state. NULL if it has nothing of that state. */
const bool *survey_held_by(const struct member_entry *shard, struct version state);
/* Whether the shards have every chunk of that state between them. */
bool survey_covers(const struct survey *survey, struct version state);
/* The same two for the state that a checkpoint has pinned. */
const bool *survey_pinned_by(const struct member_entry *shard, uint64_t pin);
bool survey_covers_pin(const struct survey *survey, uint64_t pin);
