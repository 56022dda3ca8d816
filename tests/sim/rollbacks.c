/* rollbacks.c: checks that a chief goes back to a checkpoint only when a shard's state is really lost: the
 * shard has died, has served another chief, or has stayed away for longer than the silence. */
#include "tests/sim/world.h"

static struct holder *find_holder(struct process *chief, const struct process *shard)
{
    for (size_t i = 0; i < chief->holders.count; i++)
        if (chief->holders.items[i].shard == shard) return &chief->holders.items[i];
    return NULL;
}

void rollbacks_on_assignment_sent(struct process *chief, const struct process *shard)
{
    uint32_t chiefs_served = shard->chiefs_served + (shard->serves != chief);
    if (!find_holder(chief, shard))
        PUSH(&chief->holders, (struct holder){.shard = shard, .chiefs_served = chiefs_served});
}

void rollbacks_on_assignment_taken(struct process *shard, const struct process *chief)
{
    shard->chiefs_served += shard->serves != chief;
    shard->serves = chief;
}

static bool has_stayed_away(const struct holder *holder, double now)
{
    return holder->stayed_away || (holder->away_since > 0 && now - holder->away_since > SILENCE_SECONDS);
}

void rollbacks_on_link(struct process *chief, const struct process *member, const struct link_event *event)
{
    struct holder *holder = find_holder(chief, member);
    if (!holder) return;
    holder->stayed_away = has_stayed_away(holder, chief->world->now);
    /* A member may join again before the chief has noticed that its old link is down. */
    bool away = event->kind == LINK_DOWN || event_is(event, WIRE__ENVELOPE__BODY_JOIN);
    if (away && holder->away_since == 0) holder->away_since = chief->world->now;
    if (event_is(event, WIRE__ENVELOPE__BODY_SHARD_STATUS)) holder->away_since = 0;
}

bool rollbacks_state_is_lost(const struct process *chief)
{
    bool lost = chief->holders.count == 0;
    for (size_t i = 0; i < chief->holders.count; i++) {
        const struct holder *holder = &chief->holders.items[i];
        lost |= !holder->shard->alive || holder->shard->leaving ||
                holder->shard->chiefs_served > holder->chiefs_served ||
                has_stayed_away(holder, chief->world->now);
    }
    return lost;
}

void rollbacks_on_load(struct process *chief)
{
    if (!rollbacks_state_is_lost(chief))
        violate(chief->world, "the job was rolled back, though no shard had lost its state");
    chief->holders.count = 0;
}
