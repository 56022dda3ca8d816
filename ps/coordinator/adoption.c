#include "ps/coordinator/adoption.h"

#include "common/util.h"
#include "ps/coordinator/quorum.h"

/* The servers find a new chief at about the same time. One that misses the adoption must be filled anew. */
#define STRAGGLER_SECONDS 0.1

static bool keeps_memos(const struct adoption *adoption)
{
    return adoption->context->cluster->replicas > 1 && !adoption->context->config.finished;
}

/* Until this chief has sent a memo of its own, a late server may bring a newer one of the same term. */
static const Wire__Memo *newer_memo(const struct adoption *adoption)
{
    const Wire__Memo *memo = keeps_memos(adoption) ? survey_newest_memo(adoption->survey) : NULL;
    if (!memo || memo->term > adoption->councils->term) return memo;
    bool is_later =
        memo->term != adoption->term ? memo->term > adoption->term : memo->sequence > adoption->sequence;
    return is_later && !adoption->memo->packed.len ? memo : NULL;
}

bool adoption_is_pending(const struct adoption *adoption)
{
    return adoption->awaits_folder || (!adoption->slots->origin.generation && newer_memo(adoption));
}

bool adoption_may_come(const struct adoption *adoption)
{
    const struct context *context = adoption->context;
    return keeps_memos(adoption) && !adoption->councils->term &&
           context->now < context->started_at + REDIAL_SECONDS;
}

bool adoption_has_waited(const struct adoption *adoption)
{
    return adoption->waiting_since > 0 &&
           adoption->context->now >= adoption->waiting_since + reservation_seconds(adoption->context);
}

static bool is_time_to_adopt(const struct adoption *adoption, const Wire__Memo *memo)
{
    const struct survey *survey = adoption->survey;
    const Wire__Council *council = present_council_of(memo);
    size_t missing = 0, known = 1; /* It knows its own shard. */
    for (size_t i = 0; council && i < council->n_servers; i++) {
        bool is_here = survey_has_answer_from(survey, council->servers[i]);
        if (!is_here && members_find(survey->members, council->servers[i]))
            return false; /* It is preparing. */
        missing += !is_here && council->servers[i] != memo->chief;
        known += is_here && council->servers[i] != adoption->context->config.identity;
    }
    bool has_newcomer = members_count_ready(survey->members, WIRE__ROLE__ROLE_SHARD) > known;
    if (adoption_has_waited(adoption) && (survey_has_enough_servers(survey) || has_newcomer)) return true;
    if (!councils_may_adopt(adoption->councils, memo)) return false;
    return missing == 0 || (survey_covers(survey, version_from_wire(memo->state)) &&
                            adoption->context->now >= adoption->waiting_since + STRAGGLER_SECONDS);
}

static void adopt(struct adoption *adoption, const Wire__Memo *wire)
{
    struct memo *memo = adoption->memo;
    struct memo_state state;
    if (!memo_adopt(memo, wire, &state)) {
        struct error err;
        error_fail(&err, "the servers hold a state that does not fit the job; start them again, and the job "
                         "goes on from its last checkpoint");
        lifecycle_fail(adoption->lifecycle, &err);
    }
    if (has_ended(adoption->lifecycle)) return;
    adoption->term = wire->term;
    adoption->sequence = wire->sequence;
    copy_text(adoption->engines, sizeof adoption->engines, state.engines);
    councils_hold_election(adoption->councils);
    slots_enlist(adoption->slots, true);
    training_give_up_state(adoption->training);
    training_set_progress(adoption->training, &state.progress);
    adoption->training->state = state.state;
    checkpoints_on_adopted(adoption->checkpoints, &state.progress, state.owes_checkpoint);

    const struct coordinator_io *io = &adoption->context->config.io;
    adoption->awaits_folder = true;
    io->adopt(io->context, &(struct inherited_run){memo->notes, state.progress, memo->dropped,
                                                   memo->records.items, memo->records.count});
}

bool adoption_advance(struct adoption *adoption)
{
    if (adoption->awaits_folder) return true;
    const Wire__Memo *memo = newer_memo(adoption);
    if (!memo || adoption->waiting_since == 0) adoption->waiting_since = memo ? adoption->context->now : 0;
    if (memo && adoption->checkpoints->stage != CHECKPOINT_SAVING && is_time_to_adopt(adoption, memo)) {
        adoption->waiting_since = 0;
        adopt(adoption, memo);
    }
    return memo != NULL;
}

void adoption_on_folder_ready(struct adoption *adoption, bool is_behind)
{
    adoption->awaits_folder = false;
    if (is_behind) training_give_up_state(adoption->training);
}
