#include "ps/coordinator/job.h"

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/log.h"
#include "common/net/layout_wire.h"
#include "common/util.h"

enum { MAX_READING_LINES = 8 };

/* What a feeder has said of its data. It is kept only until the job is settled. */
struct data_report {
    struct data_facts facts;
    double received_at;
};

bool job_init(struct job_state *job)
{
    const struct coordinator_config *config = &job->context->config;
    if (config->engines) job_set_engines(job, config->engines);
    job->requested_json = job_to_json(&config->settings->job);
    return job->requested_json != NULL;
}

void job_free_state(struct job_state *job)
{
    free(job->requested_json);
    free(job->settled_json);
    free(job->layout_message);
}

void job_forget_member(struct member_entry *member)
{
    if (member->data_report) data_facts_free(&member->data_report->facts);
    free(member->data_report);
    member->data_report = NULL;
}

bool job_set_engines(struct job_state *job, const char *engines)
{
    if (!*engines || strcmp(engines, job->engines) == 0) return false;
    copy_text(job->engines, sizeof job->engines, engines);
    return true;
}

void job_send(const struct job_state *job, const struct member_entry *member)
{
    const struct coordinator_config *config = &job->context->config;
    Wire__Job message = WIRE__JOB__INIT;
    Wire__Facts facts;
    message.requested = job->requested_json;
    message.first_traced_step = (uint64_t)config->settings->watch.trace_steps[0];
    message.last_traced_step = (uint64_t)config->settings->watch.trace_steps[1];
    message.engines = (char *)job->engines;
    message.autotune = config->settings->device.autotune;
    if (member->role == WIRE__ROLE__ROLE_FEEDER && !member->has_jobs_data && config->image_record)
        message.image_record = (char *)config->image_record;
    if (job->plan) {
        facts = facts_to_wire(&job->plan->facts);
        message.settled = job->settled_json;
        message.facts = &facts;
        message.layout = job->layout_message;
    }
    outbox_send(job->context->out, member->link, ENVELOPE(JOB, job, &message), NULL);
}

static void admit_or_refuse(const struct job_state *job, struct member_entry *feeder,
                            const struct data_facts *facts)
{
    const struct data_facts *known = &job->plan->facts;
    feeder->has_jobs_data = data_facts_equal(facts, known);
    if (feeder->has_jobs_data) return;
    char refusal[400];
    snprintf(refusal, sizeof refusal,
             "this feeder sees other data than the job's: %llu training images, %llu for validation and %u "
             "classes, against %llu, %llu and %u (names, sizes and labels count too); give it the same files "
             "with --data and --val",
             (unsigned long long)facts->train_samples, (unsigned long long)facts->val_samples,
             facts->class_count, (unsigned long long)known->train_samples,
             (unsigned long long)known->val_samples, known->class_count);
    log_warning("refused %s, which sees other data than the job's", feeder->name);
    const struct outbox *out = job->context->out;
    out->close(out->context, feeder->link, refusal);
}

static void settle(struct job_state *job, const struct data_report *report)
{
    struct context *context = job->context;
    assert(!context->layout);
    struct error err;
    const struct plan *plan = context->config.io.make_plan(context->config.io.context, &report->facts, &err);
    if (!plan) {
        lifecycle_fail(job->lifecycle, &err);
        return;
    }
    job->settled_json = job_to_json(&plan->job);
    job->layout_message = layout_to_wire(plan->layout);
    if (!job->settled_json || !job->layout_message) {
        lifecycle_fail_for_memory(job->lifecycle);
        return;
    }
    job->plan = plan;
    job->awaits_runs_data = false;
    context->layout = plan->layout;
    context->progressed_at = context->now;
    for (size_t i = 0; i < job->members->joined.count; i++) {
        struct member_entry *member = job->members->joined.items[i];
        if (member->data_report) admit_or_refuse(job, member, &member->data_report->facts);
        job_forget_member(member);
        job_send(job, member);
    }
}

/* Of the data that the run has trained on, as its newest checkpoint or else a member remembers it. 0 if
 * nobody does. */
static uint64_t run_fingerprint(const struct job_state *job)
{
    uint64_t fingerprint = job->context->config.data_fingerprint;
    for (size_t i = 0; !fingerprint && i < job->members->joined.count; i++)
        fingerprint = job->members->joined.items[i]->data_fingerprint;
    return fingerprint;
}

/* Whether settling on other data would end the job or, under --overwrite, discard its run. */
static bool other_data_do_harm(const struct context *context)
{
    return context->config.data_fingerprint && (context->run->overwrite || !context->run->allow_changes);
}

/* `feeder` has other data than the run's. Either its copy is stale, and a better feeder is worth waiting
 * for, or the user has changed the data. */
static bool waits_for_another_feeder(const struct context *context, const struct member_entry *feeder,
                                     bool reports_pending)
{
    double reported_at = feeder->data_report->received_at;
    if (context->now - context->started_at < REDIAL_SECONDS) return true;
    if (gives_up(context, reported_at)) return false;
    if (reports_pending) return true;
    if (feeder->reads_chiefs_data) return false;
    return other_data_do_harm(context) || context->now - reported_at < context->cluster->silence_seconds;
}

void job_settle_if_due(struct job_state *job)
{
    if (job->plan) return;
    const struct context *context = job->context;
    uint64_t fingerprint = context->config.finished ? 0 : run_fingerprint(job);
    const struct member_entry *with_other_data = NULL;
    bool reports_pending = false;
    for (size_t i = 0; i < job->members->joined.count; i++) {
        const struct member_entry *member = job->members->joined.items[i];
        reports_pending |= member->role == WIRE__ROLE__ROLE_FEEDER && !member->data_report;
        if (!member->data_report) continue;
        if (!fingerprint || member->data_report->facts.fingerprint == fingerprint) {
            settle(job, member->data_report);
            return;
        }
        if (!with_other_data || member->reads_chiefs_data) with_other_data = member;
    }
    if (!with_other_data) return;
    if (!waits_for_another_feeder(context, with_other_data, reports_pending)) {
        settle(job, with_other_data->data_report);
    } else if (!with_other_data->reads_chiefs_data && !job->awaits_runs_data) {
        job->awaits_runs_data = true;
        log_warning("%s sees other data than the run has trained on, so the job waits for another feeder%s",
                    with_other_data->name,
                    other_data_do_harm(context) && !context->run->overwrite
                        ? ". If the data were meant to change, give the chief --allow-changes"
                        : "");
    }
}

bool job_on_data_report(struct job_state *job, struct member_entry *feeder, const Wire__Envelope *message)
{
    const Wire__Facts *wire = message->facts;
    struct data_facts facts;
    if (feeder->role != WIRE__ROLE__ROLE_FEEDER || feeder->data_report || !facts_from_wire(&facts, wire))
        return false;
    if (job->plan) {
        admit_or_refuse(job, feeder, &facts);
        return true;
    }
    for (size_t i = 0; i < wire->n_reading && i < MAX_READING_LINES; i++) log_info("%s", wire->reading[i]);
    struct error err;
    feeder->data_report = calloc(1, sizeof *feeder->data_report);
    if (feeder->data_report && data_facts_copy(&feeder->data_report->facts, &facts, &err)) {
        feeder->data_report->received_at = job->context->now;
        job_settle_if_due(job);
    } else {
        lifecycle_fail_for_memory(job->lifecycle);
    }
    return true;
}
