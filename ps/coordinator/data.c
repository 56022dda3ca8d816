/* data.c: which feeder's view of the data settles the job, and which feeders are refused for another view.
 *
 * A new run takes the first feeder's. A run that goes on waits for a feeder that has the run's data, so that
 * one with a stale copy cannot end the job, or change it, just by being first. */
#include <stdio.h>
#include <stdlib.h>

#include "common/log.h"
#include "common/net/layout_wire.h"
#include "ps/coordinator/placement.h"
#include "ps/coordinator/state.h"

enum { MAX_READING_LINES = 8 };

void data_forget_facts(struct peer *peer)
{
    if (peer->facts) data_facts_free(peer->facts);
    free(peer->facts);
    peer->facts = NULL;
}

static void refuse_other_data(struct coordinator *c, const struct peer *peer, const struct data_facts *facts)
{
    const struct data_facts *known = &c->plan->facts;
    char refusal[400];
    snprintf(refusal, sizeof refusal,
             "this feeder sees other data than the job's: %llu training images, %llu for validation and %u "
             "classes, "
             "against %llu, %llu and %u (names, sizes and labels count too); give it the same files with "
             "--data and --val",
             (unsigned long long)facts->train_samples, (unsigned long long)facts->val_samples,
             facts->class_count, (unsigned long long)known->train_samples,
             (unsigned long long)known->val_samples, known->class_count);
    log_warning("refused %s, which sees other data than the job's", peer->name);
    c->out->close(c->out->context, peer->link, refusal);
}

static void admit_or_refuse(struct coordinator *c, struct peer *peer, const struct data_facts *facts)
{
    peer->has_data = data_facts_equal(facts, &c->plan->facts);
    if (!peer->has_data) refuse_other_data(c, peer, facts);
}

static void settle_job(struct coordinator *c, const struct data_facts *facts)
{
    struct error err;
    const struct plan *plan = c->config.io.make_plan(c->config.io.context, facts, &err);
    if (!plan) {
        end_job(c, &err);
        return;
    }
    c->settled_job = job_to_json(&plan->job);
    c->owners = calloc(plan->layout->chunk_count, sizeof *c->owners);
    c->layout_message = layout_to_wire(plan->layout);
    if (!c->settled_job || !c->layout_message || !c->owners ||
        !place_chunks(plan->layout, c->place_count, c->owners)) {
        fail_for_memory(c);
        return;
    }
    c->plan = plan;
    c->layout = plan->layout;
    c->moved_at = c->now;
    c->said_other_data = false;
    for (size_t i = 0; i < c->peers.count; i++) {
        struct peer *peer = c->peers.items[i];
        if (peer->facts) admit_or_refuse(c, peer, peer->facts);
        data_forget_facts(peer);
        members_send_job(c, peer);
    }
}

/* By the newest checkpoint, or else by a member that has worked on the run. 0 if unknown. */
static uint64_t run_fingerprint(const struct coordinator *c)
{
    uint64_t fingerprint = c->config.data_fingerprint;
    for (size_t i = 0; !fingerprint && i < c->peers.count; i++) fingerprint = c->peers.items[i]->fingerprint;
    return fingerprint;
}

/* Whether other data would end the job or, under --overwrite, discard its run. */
static bool other_data_do_harm(const struct coordinator *c)
{
    return c->config.data_fingerprint && (c->run->overwrite || !c->run->allow_changes);
}

/* `feeder` has other data than the run's. It may be stale, or the user may have changed them. */
static bool awaits_other_feeder(const struct coordinator *c, const struct peer *feeder, bool some_still_read)
{
    if (c->now - c->started_at < REDIAL_SECONDS) return true;
    if (gives_up(c, feeder->reported_at)) return false;
    if (some_still_read) return true;
    if (feeder->reads_chiefs_data) return false;
    return other_data_do_harm(c) ||
           c->now - feeder->reported_at < c->config.settings->cluster.silence_seconds;
}

void data_settle_if_due(struct coordinator *c)
{
    if (c->plan) return;
    uint64_t fingerprint = c->config.finished ? 0 : run_fingerprint(c);
    const struct peer *other = NULL;
    bool some_still_read = false;
    for (size_t i = 0; i < c->peers.count; i++) {
        const struct peer *peer = c->peers.items[i];
        some_still_read |= peer->role == WIRE__ROLE__ROLE_FEEDER && !peer->facts;
        if (!peer->facts) continue;
        if (!fingerprint || peer->facts->fingerprint == fingerprint) {
            settle_job(c, peer->facts);
            return;
        }
        if (!other || peer->reads_chiefs_data) other = peer;
    }
    if (!other) return;
    if (!awaits_other_feeder(c, other, some_still_read)) {
        settle_job(c, other->facts);
    } else if (!other->reads_chiefs_data && !c->said_other_data) {
        c->said_other_data = true;
        log_warning("%s sees other data than the run has trained on, so the job waits for another feeder%s",
                    other->name,
                    other_data_do_harm(c) && !c->run->overwrite
                        ? ". If the data were meant to change, give the chief --allow-changes"
                        : "");
    }
}

bool data_on_facts(struct coordinator *c, struct peer *peer, const Wire__Facts *wire)
{
    struct data_facts facts;
    if (peer->role != WIRE__ROLE__ROLE_FEEDER || peer->facts || !facts_from_wire(&facts, wire)) return false;
    if (c->plan) {
        admit_or_refuse(c, peer, &facts);
        return true;
    }
    for (size_t i = 0; i < wire->n_reading && i < MAX_READING_LINES; i++) log_info("%s", wire->reading[i]);
    struct error err;
    peer->facts = calloc(1, sizeof *peer->facts);
    peer->reported_at = c->now;
    if (peer->facts && data_facts_copy(peer->facts, &facts, &err))
        data_settle_if_due(c);
    else
        fail_for_memory(c);
    return true;
}
