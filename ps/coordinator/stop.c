/* stop.c: halting the job so that no step is lost, when it is stopped or a shard wants to leave.
 * The open round stays open, in case the job must go on. */
#include "common/log.h"
#include "ps/coordinator/state.h"

/* Tells whoever sent `belfry stop`. A signal that came as well still holds. */
static void call_off(struct coordinator *c, const struct error *err)
{
    c->dismisses_members = false;
    c->stopping = c->signalled_at > 0;
    c->round.disturbed = true;
    c->config.io.stop_failed(c->config.io.context, err);
}

/* The name of a server for which the chief waits no longer; NULL if there is none. */
static const char *lost_server(const struct coordinator *c)
{
    for (uint32_t i = 0; i < c->place_count; i++)
        if (!c->places[i].peer && c->now >= c->places[i].kept_until) return c->places[i].name;
    return gives_up(c, c->moved_at) ? "a server" : NULL;
}

static void warn_of_loss(const char *server)
{
    log_warning("%s is gone, so the steps since the last checkpoint will be repeated", server);
}

void stop_release_leavers(struct coordinator *c)
{
    bool drained = checkpoints_drain_shards(c);
    const char *lost = drained ? NULL : lost_server(c);
    if (lost) warn_of_loss(lost);
    if (drained || lost) members_release_leavers(c);
}

void stop_advance(struct coordinator *c)
{
    bool drained = checkpoints_drain_shards(c);
    if (c->checkpoints.saving) return;
    if (c->checkpoints.unsaved) {
        if (c->now >= c->checkpoints.retry_at) checkpoints_begin(c, false);
        return;
    }
    const char *lost = drained ? NULL : lost_server(c);
    if (!drained && !lost) return;
    if (lost && c->dismisses_members) {
        struct error err;
        error_fail(
            &err,
            "%s does not answer, so step %llu cannot be saved and the job is not stopped; try again once it "
            "is back or replaced, or send the chief SIGTERM to drop the steps since the last checkpoint",
            lost, (unsigned long long)c->progress.step);
        call_off(c, &err);
        return;
    }
    if (lost) warn_of_loss(lost);
    c->stopped = true;
    end_job(c, NULL);
}

void stop_on_failed_save(struct coordinator *c, const struct error *failure)
{
    struct error err;
    if (c->dismisses_members) {
        error_fail(&err,
                   "%s. The job is not stopped, since the steps after its last checkpoint would be lost",
                   failure->message);
        call_off(c, &err);
    } else if (gives_up(c, c->signalled_at)) {
        end_job(c, failure);
    } else if (!c->said_stop_waits) {
        c->said_stop_waits = true;
        log_warning(
            "%s. The chief stops once it has saved step %llu; a second Ctrl-C or SIGKILL drops the steps "
            "since the last checkpoint",
            failure->message, (unsigned long long)c->progress.step);
    }
}
