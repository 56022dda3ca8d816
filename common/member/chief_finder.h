/* chief_finder.h: finds the chief among the servers that a process knows of, as a pure state machine.
 *
 * How it works
 *   While it has no chief, the finder dials every candidate at once: the addresses in --join, and the
 *   last few chiefs and heirs. On each link it sends Seek. Every server answers with a Referral, and
 *   again whenever the answer changes. It either says "I am the chief", or names the chief that it knows,
 *   which becomes a candidate too. The finder keeps the first link that leads to a chief, and hangs up the
 *   others. On that link, further referrals say who the heir is.
 *
 * What always holds
 *   - Its owner sees one link at a time, as if it had dialled the chief alone, and no Referral.
 *   - One candidate's refusal is passed on only if that was the last chief, or all have refused. */
#pragma once
#include "common/net/link.h"

enum { MAX_JOIN_ADDRESSES = 16, MAX_CANDIDATES = MAX_JOIN_ADDRESSES + 8 };

struct finder_io {
    const struct outbox *out;
    void *context;
    /* Keeps a link to the address up, and gives its events to finder_on_link with this index, until hang_up.
     */
    void (*dial)(void *context, uint32_t index, const struct address *address);
    void (*hang_up)(void *context, uint32_t index);
    void (*on_chief)(void *context, const struct link_event *event);
};

/* Set the first group; the rest starts as zeros. */
struct chief_finder {
    struct finder_io io;
    uint64_t identity;
    Wire__Role role;

    struct candidate {
        struct address address; /* Without a port, there is no candidate. */
        bool is_dialled;
    } candidates[MAX_CANDIDATES]; /* First those that were given, and then those that it has learnt of. */
    uint32_t given, next_learnt;
    struct candidate *chief; /* The present or last one; NULL before the first. */
    struct candidate *heir;  /* May be NULL. */
    bool only_chief;         /* It dials no other candidate. */
    bool is_answered;        /* Some server has sent a Referral. */
    link_id link;            /* 0 while it seeks. */
};

void finder_add_given(struct chief_finder *finder, const struct address *address);
void finder_seek(struct chief_finder *finder);
/* Drops the present link, and takes this for the last chief's address. */
void finder_redirect(struct chief_finder *finder, const struct address *chief, bool only_chief);

void finder_on_link(struct chief_finder *finder, uint32_t index, const struct link_event *event);

/* Where to dial a server that a Referral names. An empty host is the referrer's. The identity is left out,
 * since a chief may be restarted at its address. False if `wire` names nobody. */
bool address_from_referral(struct address *address, const Wire__Address *wire,
                           const struct address *referrer);
