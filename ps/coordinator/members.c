/* members.c: who has joined, what they are told of the job and of each other, and who has gone. */
#include <stdio.h>
#include <stdlib.h>

#include "common/build.h"
#include "common/log.h"
#include "common/util.h"
#include "ps/coordinator/state.h"

size_t members_count(const struct coordinator *c, Wire__Role role, bool only_ready)
{
    size_t count = 0;
    for (size_t i = 0; i < c->peers.count; i++)
        count += c->peers.items[i]->role == role && (c->peers.items[i]->ready || !only_ready);
    return count;
}

static struct peer *find_peer(const struct coordinator *c, uint64_t identity)
{
    for (size_t i = 0; i < c->peers.count; i++)
        if (c->peers.items[i]->address.identity == identity) return c->peers.items[i];
    return NULL;
}

const char *members_worker_name(const struct coordinator *c, uint64_t identity)
{
    const struct peer *peer = find_peer(c, identity);
    return peer ? peer->name : "a worker that has gone";
}

bool members_all_gone(const struct coordinator *c)
{
    for (size_t i = 0; i < c->absentees.count; i++)
        if (c->now - c->absentees.items[i].since < c->config.settings->cluster.silence_seconds) return false;
    return c->peers.count == 0;
}

void members_send_end(struct coordinator *c, const struct peer *peer)
{
    if (stops_alone(c)) return;
    Wire__End end = WIRE__END__INIT;
    end.failure = c->failure.message;
    outbox_send(c->out, peer->link, ENVELOPE(END, end, &end), NULL);
}

void members_send_job(struct coordinator *c, const struct peer *peer)
{
    Wire__Job job = WIRE__JOB__INIT;
    Wire__Facts facts;
    job.requested = c->requested_job;
    job.first_traced_step = (uint64_t)c->config.settings->watch.trace_steps[0];
    job.last_traced_step = (uint64_t)c->config.settings->watch.trace_steps[1];
    job.engines = c->engines;
    job.autotune = c->config.settings->device.autotune;
    if (c->plan) {
        facts = facts_to_wire(&c->plan->facts);
        job.settled = c->settled_job;
        job.facts = &facts;
        job.layout = c->layout_message;
    }
    outbox_send(c->out, peer->link, ENVELOPE(JOB, job, &job), NULL);
}

/* To one worker, or with NULL to all. */
static void send_roster(struct coordinator *c, const struct peer *only)
{
    size_t capacity = c->place_count + c->peers.count;
    Wire__Address *addresses = calloc(capacity, sizeof *addresses);
    Wire__Address **list = calloc(capacity, sizeof(Wire__Address *));
    if (addresses && list) {
        Wire__Roster roster = WIRE__ROSTER__INIT;
        size_t count = 0;
        roster.generation = c->input.generation;
        if (roster.generation) {
            for (; count < c->place_count; count++)
                addresses[count] = address_to_wire(&c->places[count].address);
            roster.n_shards = count;
            roster.n_owners = c->layout->chunk_count;
            roster.owners = c->owners;
        }
        for (size_t i = 0; i < c->peers.count; i++)
            if (c->peers.items[i]->ready && c->peers.items[i]->role == WIRE__ROLE__ROLE_FEEDER)
                addresses[count++] = address_to_wire(&c->peers.items[i]->address);
        for (size_t i = 0; i < count; i++) list[i] = &addresses[i];
        roster.shards = list;
        roster.feeders = list + roster.n_shards;
        roster.n_feeders = count - roster.n_shards;
        for (size_t i = 0; i < c->peers.count; i++)
            if (is_ready_worker(c->peers.items[i]) && (!only || only == c->peers.items[i]))
                outbox_send(c->out, c->peers.items[i]->link, ENVELOPE(ROSTER, roster, &roster), NULL);
    } else {
        fail_for_memory(c);
    }
    free(list);
    free(addresses);
}

void members_send_roster(struct coordinator *c)
{
    send_roster(c, NULL);
}

static void free_peer(struct peer *peer)
{
    data_forget_facts(peer);
    free(peer->worker.lease.spans.items);
    free(peer);
}

static void remove_peer(struct coordinator *c, size_t index)
{
    struct peer *peer = c->peers.items[index];
    VECTOR_REMOVE(&c->peers, index);
    places_vacate(c, peer);
    if (peer->ready && !c->ending) {
        c->round.disturbed = true;
        c->recut_due |= peer->role == WIRE__ROLE__ROLE_WORKER;
        if (peer->role == WIRE__ROLE__ROLE_WORKER) leases_cover(c);
        if (peer->role == WIRE__ROLE__ROLE_FEEDER) members_send_roster(c);
    }
    free_peer(peer);
}

/* Drops those whom nobody awaits any longer, and `joiner`. Returns whether that was one of them. */
static bool forget_absentees(struct coordinator *c, uint64_t joiner)
{
    double awaited_seconds = MAX_OF(c->config.settings->cluster.silence_seconds, SECOND_OPINION_SECONDS);
    bool returned = false;
    for (size_t i = c->absentees.count; i-- > 0;) {
        const struct absentee *absentee = &c->absentees.items[i];
        returned |= absentee->identity == joiner;
        if (absentee->identity == joiner || c->now - absentee->since > awaited_seconds)
            VECTOR_REMOVE(&c->absentees, i);
    }
    return returned;
}

static void await_return(struct coordinator *c, const struct peer *peer)
{
    struct absentee absentee = {peer->address.identity, peer->role, c->now};
    if (!VECTOR_PUSH(&c->absentees, absentee)) fail_for_memory(c);
}

static void on_down(struct coordinator *c, size_t index, const char *reason)
{
    const struct peer *peer = c->peers.items[index];
    if (!c->ending && !c->stopping) log_warning("lost %s: %s", peer->name, reason);
    await_return(c, peer);
    remove_peer(c, index);
    if (!c->ending) places_fill(c);
}

static void release(struct coordinator *c, size_t index, const char *failure)
{
    const struct peer *peer = c->peers.items[index];
    struct place *place = place_of(c, peer);
    if (*failure)
        log_warning("%s has failed: %s", peer->name, failure);
    else if (!c->ending && !c->stopping)
        log_info("%s has left", peer->name);
    c->out->close(c->out->context, peer->link, NULL);
    remove_peer(c, index);
    if (place) place->kept_until = 0; /* It will not be back. */
    if (!c->ending) places_fill(c);
}

static void on_leave(struct coordinator *c, size_t index, const Wire__Leave *leave)
{
    struct peer *peer = c->peers.items[index];
    peer->leaving = leave->after_checkpoint && !c->ending && place_of(c, peer);
    if (peer->leaving)
        c->moved_at = c->now;
    else
        release(c, index, leave->failure);
}

bool members_leaving(const struct coordinator *c)
{
    for (uint32_t i = 0; i < c->place_count; i++)
        if (c->places[i].peer && c->places[i].peer->leaving) return true;
    return false;
}

void members_release_leavers(struct coordinator *c)
{
    for (size_t i = c->peers.count; i-- > 0;)
        if (c->peers.items[i]->leaving) release(c, i, "");
}

static bool reads_chiefs_data(const struct coordinator *c, const Wire__Join *join)
{
    const struct data_settings *data = &c->config.settings->job.data;
    return strcmp(join->host_name, c->config.host_name) == 0 &&
           (!*join->data || strcmp(join->data, data->path) == 0) &&
           (!*join->val || strcmp(join->val, data->val) == 0);
}

static bool on_join(struct coordinator *c, link_id link, const Wire__Join *join)
{
    struct peer joiner = {.link = link,
                          .role = join->role,
                          .joined_at = c->now,
                          .fingerprint = join->fingerprint,
                          .reads_chiefs_data = reads_chiefs_data(c, join)};
    if ((unsigned)join->role > WIRE__ROLE__ROLE_FEEDER || !address_from_wire(&joiner.address, join->address))
        return false;
    copy_text(joiner.name, sizeof joiner.name, join->name);
    /* A member may notice a broken link, and be back, before the chief does. */
    for (size_t i = c->peers.count; i-- > 0;) {
        if (c->peers.items[i]->address.identity != joiner.address.identity) continue;
        c->out->close(c->out->context, c->peers.items[i]->link, NULL);
        await_return(c, c->peers.items[i]);
        remove_peer(c, i);
    }
    joiner.returned = forget_absentees(c, joiner.address.identity);

    struct peer *peer = c->peers.count < MAX_MEMBERS ? malloc(sizeof *peer) : NULL;
    if (!peer || !VECTOR_PUSH(&c->peers, peer)) {
        free(peer);
        c->out->close(c->out->context, link, "it has no room for another member");
        return true;
    }
    *peer = joiner;
    if (c->ending)
        members_send_end(c, peer);
    else
        members_send_job(c, peer);
    return true;
}

/* Said once a minute, since every worker may complain of the same peer. */
static void on_complaint(struct coordinator *c, const struct peer *worker, const Wire__Complaint *complaint)
{
    enum { QUIET_SECONDS = 60 };
    struct peer *peer = find_peer(c, complaint->peer);
    if (!peer || c->now < peer->quiet_until) return;
    peer->quiet_until = c->now + QUIET_SECONDS;
    if (*complaint->refusal)
        log_warning("%s cannot use %s, and keeps trying: %s", worker->name, peer->name, complaint->refusal);
    else
        log_warning(
            "%s leaves %s waiting for images; check the disk that it reads. Other feeders, if there are "
            "any, take over",
            peer->name, worker->name);
}

static void compare_description(struct coordinator *c, const struct peer *peer, const char *description)
{
    char *first = c->first_description[peer->role];
    size_t capacity = sizeof c->first_description[0];
    if (!*first) copy_text(first, capacity, description);
    if (c->said_mixed || strncmp(first, description, capacity - 1) == 0) return;
    c->said_mixed = true;
    log_warning("%s runs on \"%s\" and another on \"%s\"; training goes on, but its bits may depend on who "
                "computes what",
                peer->name, description, first);
}

static void compare_build(struct coordinator *c, const struct peer *peer, const char *build)
{
    if (c->said_other_build || strcmp(build, build_name) == 0) return;
    c->said_other_build = true;
    log_warning("%s runs build %.64s and the chief %s; they agree on the model, so training goes on, but its "
                "bits may depend on who computes what",
                peer->name, build, build_name);
}

static void refuse_other_layout(struct coordinator *c, const struct peer *peer, const char *build)
{
    char refusal[400];
    snprintf(refusal, sizeof refusal,
             "this process (build %.64s) would compute another model from the job than the chief (build %s); "
             "run the chief's build on every host",
             build, build_name);
    log_warning("refused %s (build %.64s), which would compute another model", peer->name, build);
    c->out->close(c->out->context, peer->link, refusal);
}

static bool is_plain_ascii(const char *text)
{
    while (*text >= ' ' && *text <= '~') text++;
    return !*text;
}

/* The worker joins again at once, and then learns the run's engines with the job. */
static void send_back_for_engines(struct coordinator *c, const struct peer *peer)
{
    size_t index = 0;
    while (c->peers.items[index] != peer) index++;
    await_return(c, peer);
    c->out->close(c->out->context, peer->link, NULL);
    remove_peer(c, index);
}

void members_adopt_engines(struct coordinator *c, const char *engines)
{
    if (!*engines || strcmp(engines, c->engines) == 0) return;
    copy_text(c->engines, sizeof c->engines, engines);
    for (size_t i = c->peers.count; i-- > 0;)
        if (c->peers.items[i]->worker.uses_engines) send_back_for_engines(c, c->peers.items[i]);
}

static bool on_ready(struct coordinator *c, struct peer *peer, const Wire__Ready *ready)
{
    bool is_worker = peer->role == WIRE__ROLE__ROLE_WORKER;
    if (!c->plan || peer->ready || (peer->role == WIRE__ROLE__ROLE_FEEDER && !peer->has_data) ||
        (is_worker && (ready->devices == 0 || ready->devices > MAX_DEVICES)) ||
        strlen(ready->engines) >= ENGINES_BYTES || !is_plain_ascii(ready->engines))
        return false;
    if (ready->layout_digest != c->layout->digest) {
        refuse_other_layout(c, peer, ready->build);
        return true;
    }
    if (is_worker && *ready->engines) {
        if (!*c->engines) members_adopt_engines(c, ready->engines);
        if (strcmp(ready->engines, c->engines) != 0) {
            send_back_for_engines(c, peer);
            return true;
        }
        peer->worker.uses_engines = true;
    }
    peer->ready = true;
    if (c->progress.step > c->input.step || c->input.attempt > 0 || *c->said_waiting)
        log_info("%s has joined", peer->name);
    compare_build(c, peer, ready->build);
    compare_description(c, peer, ready->description);
    if (is_worker) {
        peer->worker.devices = ready->devices;
        c->recut_due = true;
        send_roster(c, peer);
        leases_cover(c);
    } else if (peer->role == WIRE__ROLE__ROLE_SHARD) {
        places_fill(c);
        if (!place_of(c, peer))
            log_info("%s waits as a spare: all %u places for servers are taken or kept", peer->name,
                     c->place_count);
    } else {
        members_send_roster(c);
    }
    return true;
}

static bool on_message(struct coordinator *c, struct peer *peer, const struct link_event *event)
{
    const Wire__Envelope *message = event->message;
    bool is_shard = peer->ready && peer->role == WIRE__ROLE__ROLE_SHARD;
    switch (message->body_case) {
    case WIRE__ENVELOPE__BODY_FACTS: return data_on_facts(c, peer, message->facts);
    case WIRE__ENVELOPE__BODY_READY: return on_ready(c, peer, message->ready);
    case WIRE__ENVELOPE__BODY_SHARD_STATUS:
        return is_shard && places_on_status(c, peer, message->shard_status);
    case WIRE__ENVELOPE__BODY_STATE: return is_shard && checkpoints_on_piece(c, peer, event);
    case WIRE__ENVELOPE__BODY_WORKER_STATUS:
        return is_ready_worker(peer) && leases_on_status(c, peer, message->worker_status);
    case WIRE__ENVELOPE__BODY_SLICE_RESULT:
        return is_ready_worker(peer) && rounds_on_slice(c, peer, message->slice_result);
    case WIRE__ENVELOPE__BODY_COMPLAINT:
        if (is_ready_worker(peer)) on_complaint(c, peer, message->complaint);
        return is_ready_worker(peer);
    default: return false;
    }
}

void members_on_link(struct coordinator *c, const struct link_event *event)
{
    size_t index = 0;
    while (index < c->peers.count && c->peers.items[index]->link != event->link) index++;
    struct peer *peer = index < c->peers.count ? c->peers.items[index] : NULL;
    if (peer && event->kind == LINK_DOWN) on_down(c, index, event->reason);
    if (peer && event->kind == LINK_ROOM) places_on_room(c, peer);
    if (event->kind != LINK_MESSAGE) return;

    const Wire__Envelope *message = event->message;
    bool sound = true;
    if (!peer)
        sound = message->body_case == WIRE__ENVELOPE__BODY_JOIN && on_join(c, event->link, message->join);
    else if (message->body_case == WIRE__ENVELOPE__BODY_LEAVE)
        on_leave(c, index, message->leave);
    else if (!c->ending)
        sound = on_message(c, peer, event);
    if (!sound)
        c->out->reject(c->out->context, event->link, "a message that does not fit its role or the job");
}

void members_free(struct coordinator *c)
{
    for (size_t i = 0; i < c->peers.count; i++) free_peer(c->peers.items[i]);
    free(c->peers.items);
    free(c->absentees.items);
}
