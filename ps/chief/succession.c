#include "ps/chief/succession.h"

#include <stdlib.h>

#include "common/member/chief_finder.h"
#include "common/util.h"
#include "ps/coordinator/quorum.h"

/* A server that has stood still for this long has probably lost the chief by its own fault. It then gives the
 * chief as long again to answer. */
#define FROZEN_SECONDS 1.5

/* A caller that has waited this long at a server that is not the chief is sent away. It then dials again, and
 * the host name that it dials may lead to the chief by now. */
#define SEEKING_SECONDS 3.0

struct caller {
    link_id link;
    uint64_t identity; /* 0 until it has sent Seek. */
    Wire__Role role;
    double sought_at;
};

void succession_free(struct succession *succession)
{
    free(succession->callers.items);
}

static struct standing look(const struct succession *succession)
{
    struct standing standing = {0};
    succession->io.look(succession->io.context, &standing);
    return standing;
}

static bool is_same_place(const struct address *a, const struct address *b)
{
    return a->port == b->port && strcmp(a->host, b->host) == 0;
}

/* Telling */

static Wire__Claim claim_of(const struct succession *succession)
{
    Wire__Claim claim = WIRE__CLAIM__INIT;
    claim.identity = succession->identity;
    claim.job = succession->told.job;
    claim.rank = succession->told.rank;
    return claim;
}

static void send_referral(const struct succession *succession, link_id link)
{
    const struct standing *told = &succession->told;
    Wire__Address chief = address_to_wire(&told->chief), heir = address_to_wire(&told->heir);
    Wire__Claim claim = claim_of(succession);
    Wire__Referral referral = WIRE__REFERRAL__INIT;
    referral.is_chief = told->office == OFFICE_CHIEF;
    referral.claim = referral.is_chief ? &claim : NULL;
    referral.chief = referral.is_chief ? NULL : &chief;
    referral.heir = &heir;
    outbox_send(succession->io.out, link, ENVELOPE(REFERRAL, referral, &referral), NULL);
}

static void send_claim(const struct succession *succession, link_id link)
{
    if (!link || succession->told.office != OFFICE_CHIEF) return;
    struct address own = succession->io.own_address(succession->io.context, link);
    Wire__Address address = address_to_wire(&own);
    Wire__Claim claim = claim_of(succession);
    claim.address = &address;
    Wire__Seek seek = WIRE__SEEK__INIT;
    seek.identity = succession->identity;
    seek.role = WIRE__ROLE__ROLE_SHARD;
    seek.claim = &claim;
    outbox_send(succession->io.out, link, ENVELOPE(SEEK, seek, &seek), NULL);
}

static void tell_of_changes(struct succession *succession, const struct standing *standing)
{
    const struct standing before = succession->told;
    succession->told = *standing;
    if (before.office == standing->office && before.rank == standing->rank &&
        is_same_place(&before.chief, &standing->chief) && is_same_place(&before.heir, &standing->heir))
        return;
    const struct outbox *out = succession->io.out;
    for (size_t i = 0; i < succession->callers.count; i++) {
        const struct caller *caller = &succession->callers.items[i];
        if (before.office == OFFICE_CHIEF && standing->office != OFFICE_CHIEF)
            out->close(out->context, caller->link, NULL);
        else if (caller->identity)
            send_referral(succession, caller->link);
    }
    for (size_t i = 0; i < MAX_RIVALS; i++) send_claim(succession, succession->rivals[i].link);
}

static void dismiss_old_callers(const struct succession *succession, double now)
{
    const struct outbox *out = succession->io.out;
    for (size_t i = 0; i < succession->callers.count; i++) {
        const struct caller *caller = &succession->callers.items[i];
        if (caller->identity && now - caller->sought_at > SEEKING_SECONDS)
            out->close(out->context, caller->link, NULL);
    }
}

/* Where the rival with this index is sought. NULL if there is none. */
static const struct address *rival_place(const struct succession *succession, const struct standing *standing,
                                         uint32_t index)
{
    if (index < standing->rival_count) return &standing->rivals[index];
    bool seeks_referred =
        standing->office == OFFICE_CHIEF && succession->referred.port && !succession->referred_is_self;
    return seeks_referred && index == standing->rival_count ? &succession->referred : NULL;
}

static void dial_rivals(struct succession *succession, const struct standing *standing)
{
    const struct succession_io *io = &succession->io;
    for (uint32_t i = 0; i < MAX_RIVALS; i++) {
        struct rival *rival = &succession->rivals[i];
        const struct address *place = rival_place(succession, standing, i);
        if (place ? is_same_place(&rival->address, place) : !rival->address.port) continue;
        if (rival->address.port) io->hang_up(io->context, i);
        *rival = (struct rival){0};
        if (!place) continue;
        /* Without the identity, so that it also finds a former chief that has been started again. */
        rival->address.port = place->port;
        copy_text(rival->address.host, sizeof rival->address.host, place->host);
        io->dial(io->context, i, &rival->address);
    }
}

/* Taking over */

static bool has_come(const void *context, uint64_t identity)
{
    const struct succession *succession = context;
    for (size_t i = 0; i < succession->callers.count; i++)
        if (succession->callers.items[i].identity == identity) return true;
    return identity == succession->identity;
}

static bool a_worker_has_come(const struct succession *succession)
{
    for (size_t i = 0; i < succession->callers.count; i++) {
        const struct caller *caller = &succession->callers.items[i];
        if (caller->identity && caller->role == WIRE__ROLE__ROLE_WORKER) return true;
    }
    return false;
}

static bool is_time_to_take_over(const struct succession *succession, ProtobufCBinaryData packed, double now)
{
    Wire__Memo *memo = wire__memo__unpack(NULL, packed.len, packed.data);
    const Wire__Council *council = memo ? present_council_of(memo) : NULL;
    uint64_t own = succession->identity;
    bool is_time = council && council->heir && council->heir->identity == own &&
                   now - succession->alone_since >= memo->takeover_seconds &&
                   is_quorum(council->servers, council->n_servers, a_worker_has_come(succession) ? own : 0,
                             has_come, succession);
    wire__memo__free_unpacked(memo, NULL);
    return is_time;
}

void succession_advance(struct succession *succession, double now)
{
    if (succession->advanced_at > 0 && now - succession->advanced_at > FROZEN_SECONDS)
        succession->thawed_until = now + FROZEN_SECONDS;
    succession->advanced_at = now;
    struct standing standing = look(succession);
    bool may_take_over = standing.office == OFFICE_SERVER && standing.may_take_over && standing.memo.len;
    if (!may_take_over || succession->alone_since == 0) succession->alone_since = may_take_over ? now : 0;
    if (may_take_over && now >= succession->thawed_until &&
        is_time_to_take_over(succession, standing.memo, now)) {
        succession->io.take_over(succession->io.context);
        standing = look(succession);
    }
    tell_of_changes(succession, &standing);
    if (standing.office == OFFICE_SERVER && !may_take_over) dismiss_old_callers(succession, now);
    dial_rivals(succession, &standing);
}

/* Resigning */

static void meet_rival(struct succession *succession, const Wire__Claim *claim, const struct address *address)
{
    struct standing own = look(succession);
    bool outranks = claim->rank != own.rank ? claim->rank > own.rank : claim->identity > succession->identity;
    if (claim->job != own.job && succession->io.on_other_chief)
        succession->io.on_other_chief(succession->io.context, address);
    if (claim->job != own.job || claim->identity == succession->identity) return;
    if (own.office == OFFICE_LOCKED_OUT || (own.office == OFFICE_CHIEF && outranks))
        succession->io.resign(succession->io.context, address);
}

/* Two heirs that have taken over at once know of each other only through the former chief. */
static void follow_referral(struct succession *succession, const struct rival *rival,
                            const Wire__Address *chief)
{
    struct address referred;
    if (!address_from_referral(&referred, chief, &rival->address)) return;
    if (is_same_place(&referred, &succession->referred)) return;
    succession->referred = referred;
    succession->referred_is_self = false;
}

static void on_referral(struct succession *succession, const struct rival *rival,
                        const Wire__Referral *referral)
{
    if (!referral->claim)
        follow_referral(succession, rival, referral->chief);
    else if (referral->claim->identity != succession->identity)
        meet_rival(succession, referral->claim, &rival->address);
    else if (is_same_place(&rival->address, &succession->referred))
        succession->referred_is_self = true;
}

void succession_on_rival(struct succession *succession, uint32_t index, const struct link_event *event,
                         double now)
{
    struct rival *rival = &succession->rivals[index];
    if (event->kind == LINK_UP) {
        rival->link = event->link;
        send_claim(succession, rival->link);
    } else if (event->kind == LINK_DOWN || event->kind == LINK_REFUSED) {
        rival->link = 0;
    } else if (event_is(event, WIRE__ENVELOPE__BODY_REFERRAL)) {
        on_referral(succession, rival, event->message->referral);
    }
    succession_advance(succession, now);
}

static struct caller *find_caller(const struct succession *succession, link_id link)
{
    for (size_t i = 0; i < succession->callers.count; i++)
        if (succession->callers.items[i].link == link) return &succession->callers.items[i];
    return NULL;
}

static void on_seek(struct succession *succession, const struct link_event *event, double now)
{
    const Wire__Seek *seek = event->message->seek;
    struct caller *caller = find_caller(succession, event->link);
    struct address rival;
    if (seek->claim && address_from_wire(&rival, seek->claim->address) && rival.port) {
        rival.identity = 0;
        rival.local_socket = false;
        if (!*rival.host) strcpy(rival.host, "127.0.0.1");
        meet_rival(succession, seek->claim, &rival);
    }
    if (caller) *caller = (struct caller){event->link, seek->identity, seek->role, now};
    succession_advance(succession, now);
    send_referral(succession, event->link);
}

bool succession_on_caller(struct succession *succession, const struct link_event *event, double now)
{
    const struct outbox *out = succession->io.out;
    if (event_is(event, WIRE__ENVELOPE__BODY_SEEK)) {
        on_seek(succession, event, now);
        return false;
    }
    struct caller *gone = event->kind == LINK_DOWN ? find_caller(succession, event->link) : NULL;
    if (gone) VECTOR_REMOVE(&succession->callers, gone - succession->callers.items);
    bool is_chief = succession->told.office == OFFICE_CHIEF;
    if (event->kind == LINK_UP ? !VECTOR_PUSH(&succession->callers, (struct caller){.link = event->link})
                               : event->kind == LINK_MESSAGE && !is_chief)
        out->close(out->context, event->link, NULL);
    return is_chief;
}
