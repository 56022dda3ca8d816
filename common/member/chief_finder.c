#include "common/member/chief_finder.h"

#include <assert.h>

#include "common/util.h"

static uint32_t index_of(const struct chief_finder *finder, const struct candidate *candidate)
{
    return (uint32_t)(candidate - finder->candidates);
}

static void hang_up(struct chief_finder *finder, struct candidate *candidate)
{
    if (candidate->is_dialled) finder->io.hang_up(finder->io.context, index_of(finder, candidate));
    candidate->is_dialled = false;
}

static void dial(struct chief_finder *finder, struct candidate *candidate)
{
    if (candidate->is_dialled || !candidate->address.port) return;
    candidate->is_dialled = true;
    finder->io.dial(finder->io.context, index_of(finder, candidate), &candidate->address);
}

void finder_add_given(struct chief_finder *finder, const struct address *address)
{
    assert(finder->given < MAX_JOIN_ADDRESSES);
    finder->candidates[finder->given++].address = *address;
}

void finder_seek(struct chief_finder *finder)
{
    for (struct candidate *each = finder->candidates; each < finder->candidates + MAX_CANDIDATES; each++)
        if (!finder->only_chief || each == finder->chief) dial(finder, each);
}

/* The candidate with this address. A new one takes the place of the one that was learnt longest ago. */
static struct candidate *learn(struct chief_finder *finder, const struct address *address)
{
    for (struct candidate *each = finder->candidates; each < finder->candidates + MAX_CANDIDATES; each++)
        if (each->address.port == address->port && each->address.identity == address->identity &&
            strcmp(each->address.host, address->host) == 0)
            return each;
    struct candidate *place = NULL;
    while (!place || place == finder->chief || place == finder->heir)
        place = &finder->candidates[finder->given + finder->next_learnt++ % (MAX_CANDIDATES - finder->given)];
    hang_up(finder, place);
    place->address = *address;
    return place;
}

bool address_from_referral(struct address *address, const Wire__Address *wire, const struct address *referrer)
{
    if (!wire || !wire->port || wire->port > UINT16_MAX) return false;
    *address = (struct address){.port = (uint16_t)wire->port};
    copy_text(address->host, sizeof address->host, *wire->host ? wire->host : referrer->host);
    return true;
}

/* NULL if the referral names nobody else. */
static struct candidate *learn_from(struct chief_finder *finder, const struct candidate *referrer,
                                    const Wire__Address *wire)
{
    struct address address;
    if (!address_from_referral(&address, wire, &referrer->address) || wire->identity == finder->identity)
        return NULL;
    return learn(finder, &address);
}

static void keep_only_chief(struct chief_finder *finder)
{
    finder->heir = NULL;
    for (struct candidate *each = finder->candidates; each < finder->candidates + MAX_CANDIDATES; each++)
        if (each != finder->chief) hang_up(finder, each);
}

void finder_redirect(struct chief_finder *finder, const struct address *chief, bool only_chief)
{
    struct link_event down = {.kind = LINK_DOWN, .link = finder->link, .reason = "another is the chief"};
    finder->link = 0;
    finder->chief = NULL;
    keep_only_chief(finder);
    finder->chief = learn(finder, chief);
    finder->only_chief = only_chief;
    finder_seek(finder);
    if (down.link) finder->io.on_chief(finder->io.context, &down);
}

static void on_referral(struct chief_finder *finder, struct candidate *from, const struct link_event *event)
{
    const Wire__Referral *referral = event->message->referral;
    finder->is_answered = true;
    if (referral->is_chief) {
        bool is_new = !finder->link;
        finder->link = event->link;
        finder->chief = from;
        keep_only_chief(finder);
        finder->heir = learn_from(finder, from, referral->heir);
        if (is_new)
            finder->io.on_chief(finder->io.context,
                                &(struct link_event){.kind = LINK_UP, .link = event->link});
    } else if (!finder->link && !finder->only_chief) {
        const struct candidate referrer = *from;
        const Wire__Address *named[] = {referral->chief, referral->heir};
        for (size_t i = 0; i < COUNT_OF(named); i++) {
            struct candidate *candidate = learn_from(finder, &referrer, named[i]);
            if (candidate) dial(finder, candidate);
        }
    }
}

static bool dials_any(const struct chief_finder *finder)
{
    for (uint32_t i = 0; i < MAX_CANDIDATES; i++)
        if (finder->candidates[i].is_dialled) return true;
    return false;
}

void finder_on_link(struct chief_finder *finder, uint32_t index, const struct link_event *event)
{
    struct candidate *from = &finder->candidates[index];
    if (event->kind == LINK_UP) {
        Wire__Seek seek = WIRE__SEEK__INIT;
        seek.identity = finder->identity;
        seek.role = finder->role;
        outbox_send(finder->io.out, event->link, ENVELOPE(SEEK, seek, &seek), NULL);
    } else if (event_is(event, WIRE__ENVELOPE__BODY_REFERRAL)) {
        on_referral(finder, from, event);
    } else if (event->kind == LINK_REFUSED) {
        hang_up(finder, from);
        if (from == finder->chief || !dials_any(finder)) finder->io.on_chief(finder->io.context, event);
    } else if (event->link == finder->link) {
        if (event->kind == LINK_DOWN) {
            finder->link = 0;
            finder_seek(finder);
        }
        finder->io.on_chief(finder->io.context, event);
    }
}
