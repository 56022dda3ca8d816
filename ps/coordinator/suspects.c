/* suspects.c: tells a job whose values are not finite from a sick worker that only says so.
 *
 * The job's own overflow comes again whoever computes it. So the work is given to workers that are not yet
 * suspects, until it turns out finite, three of them agree, or nobody is left to ask. */
#include <math.h>

#include "common/log.h"
#include "ps/coordinator/state.h"

#define FIRST_SIDELINE_SECONDS 60.0
#define MAX_SIDELINE_SECONDS 3600.0

enum { ENOUGH_WITNESSES = 3 };

static struct sick_worker *find_sick(const struct coordinator *c, uint64_t identity)
{
    for (size_t i = 0; i < c->sick_workers.count; i++)
        if (c->sick_workers.items[i].identity == identity) return &c->sick_workers.items[i];
    return NULL;
}

bool inquiry_suspects(const struct inquiry *inquiry, uint64_t identity)
{
    for (uint32_t i = 0; i < inquiry->suspect_count; i++)
        if (inquiry->suspects[i] == identity) return true;
    return false;
}

void inquiry_add(const struct coordinator *c, struct inquiry *inquiry, uint64_t suspect)
{
    if (inquiry->suspect_count == 0) inquiry->since = c->now;
    if (inquiry->suspect_count < MAX_SUSPECTS && !inquiry_suspects(inquiry, suspect))
        inquiry->suspects[inquiry->suspect_count++] = suspect;
}

bool inquiry_is_overdue(const struct coordinator *c, const struct inquiry *inquiry)
{
    return c->now - inquiry->since > SECOND_OPINION_SECONDS;
}

/* The word of a worker that is known to be sick does not count. */
static uint32_t count_witnesses(const struct coordinator *c, const struct inquiry *inquiry)
{
    uint32_t witnesses = 0;
    for (uint32_t i = 0; i < inquiry->suspect_count; i++) {
        const struct sick_worker *sick = find_sick(c, inquiry->suspects[i]);
        witnesses += !sick || sick->recovered;
    }
    return witnesses;
}

static bool other_worker_may_return(const struct coordinator *c, const struct inquiry *inquiry)
{
    for (size_t i = 0; i < c->absentees.count; i++) {
        const struct absentee *absentee = &c->absentees.items[i];
        if (absentee->role == WIRE__ROLE__ROLE_WORKER && !inquiry_suspects(inquiry, absentee->identity) &&
            c->now - absentee->since < SECOND_OPINION_SECONDS)
            return true;
    }
    return c->now - c->started_at < REDIAL_SECONDS;
}

enum verdict inquiry_verdict(const struct coordinator *c, const struct inquiry *inquiry)
{
    uint32_t witnesses = count_witnesses(c, inquiry);
    if (witnesses >= ENOUGH_WITNESSES || inquiry->suspect_count == MAX_SUSPECTS) return VERDICT_BELIEVE;
    bool expects_another = other_worker_may_return(c, inquiry);
    for (size_t i = 0; i < c->peers.count; i++) {
        const struct peer *peer = c->peers.items[i];
        if (peer->role != WIRE__ROLE__ROLE_WORKER || inquiry_suspects(inquiry, peer->address.identity))
            continue;
        if (leases_can_take_more(c, peer)) return VERDICT_ASK_ANOTHER;
        expects_another = true;
    }
    return witnesses == 0 || (expects_another && !inquiry_is_overdue(c, inquiry)) ? VERDICT_WAIT
                                                                                  : VERDICT_BELIEVE;
}

static void sideline(struct coordinator *c, uint64_t identity)
{
    if (!find_sick(c, identity) &&
        !VECTOR_PUSH(&c->sick_workers, (struct sick_worker){.identity = identity})) {
        fail_for_memory(c);
        return;
    }
    struct sick_worker *sick = find_sick(c, identity);
    sick->recovered = false;
    if (sick->sidelined_until > c->now) return;
    sick->sideline_seconds =
        fmin(fmax(2 * sick->sideline_seconds, FIRST_SIDELINE_SECONDS), MAX_SIDELINE_SECONDS);
    sick->sidelined_until = c->now + sick->sideline_seconds;
    log_warning(
        "step %llu: %s gave values that are not finite, and another attempt did not; check its devices. "
        "For %.0f s it gets only work that no other worker can do",
        (unsigned long long)c->round.name.step, members_worker_name(c, identity), sick->sideline_seconds);
}

void inquiry_sideline_suspects(struct coordinator *c, const struct inquiry *inquiry)
{
    for (uint32_t i = 0; i < inquiry->suspect_count; i++) sideline(c, inquiry->suspects[i]);
}

bool suspects_was_sick(const struct coordinator *c, uint64_t identity)
{
    return find_sick(c, identity) != NULL;
}

bool suspects_is_sidelined(const struct coordinator *c, const struct peer *peer)
{
    const struct sick_worker *sick = find_sick(c, peer->address.identity);
    return sick && sick->sidelined_until > c->now;
}

void suspects_on_finite_step(struct coordinator *c)
{
    inquiry_sideline_suspects(c, &c->inquiry);
    for (size_t i = 0; i < c->peers.count; i++) {
        const struct peer *peer = c->peers.items[i];
        struct sick_worker *sick = find_sick(c, peer->address.identity);
        if (sick && peer->worker.lease.spans.count && !peer->worker.lease.relieved) sick->recovered = true;
    }
}
