/* council.h: who may succeed the chief, and whether somebody else may have become the chief already.
 *
 * Two chiefs compute the same bits, so each may train on whatever it can reach. Only `belfry set` needs
 * agreement, and this part provides it, in the manner of Paxos with the shards as acceptors.
 *
 * A council is the servers of a generation, and the heir among them. It rides in the memo. A quorum of it
 * (quorum.h) cannot be in two places at once.
 * - A chief is elected when a quorum of each council in the newest memo has answered its ballot (survey.h).
 *   That ballot is then its term. A chief that is not elected keeps the term that it found.
 * - A council that is replaced stays in the memo, as a doubt, because its heir may not have heard. The doubt
 *   ends when that heir or a quorum has confirmed a later memo, when the heir leaves in good order, or when
 *   it has a successor and none of the other servers is away.
 * - A change is safe once an elected chief without doubts has had it confirmed by all its servers. Whoever is
 *   elected later must ask one of these, and where two chiefs meet, the higher term wins.
 *
 * A council without an heir needs no quorum: only the run folder's next holder can follow that chief. Whoever
 * adopts such a memo and may have another folder, because either chief is an heir, is never elected. */
#pragma once
#include "ps/coordinator/survey.h"

enum { MAX_COUNCILS = 6, MAX_FORMER_CHIEFS = MAX_RIVALS - MAX_COUNCILS };

struct council {
    uint64_t servers[MAX_SHARDS]; /* Their identities. */
    uint32_t count;
    struct address heir; /* Zeros if there is none. */
    char heir_name[MAX_NAME_BYTES];
    uint64_t replaced_in; /* The sequence number of the first memo with a later council. */
};

struct councils {
    const struct context *context;
    const struct member_list *members;
    const struct survey *survey;

    uint64_t term;                      /* 0 before it has taken office. */
    uint64_t sequence;                  /* Of the last memo. */
    struct council items[MAX_COUNCILS]; /* The doubts, and then the present one. */
    uint32_t count;
    struct address former_chiefs[MAX_FORMER_CHIEFS]; /* The latest first. */
    uint32_t former_count;
    bool is_usurper; /* It has adopted a memo without an heir, and so is never elected; see above. */
};

/* Whether a quorum of the memo's present council has answered the survey. */
bool councils_may_adopt(const struct councils *councils, const Wire__Memo *memo);
/* Takes over an earlier chief's councils. False if they are invalid. */
bool councils_adopt(struct councils *councils, const Wire__Memo *memo);
/* After a survey: takes its ballot as the term, if enough have answered. */
void councils_hold_election(struct councils *councils);

/* Makes this the present council from the next memo on. Returns false if it is that already. */
bool councils_replace(struct councils *councils, const struct council *next);
/* For when a shard has confirmed a memo. */
void councils_settle_doubts(struct councils *councils);
/* For a server that has left in good order, or has a successor. */
void councils_note_death(struct councils *councils, uint64_t identity);
void councils_note_newcomer(struct councils *councils, const struct member_entry *shard);

/* NULL before the first. */
const struct council *councils_present(const struct councils *councils);
/* NULL if the chief is elected and has no doubts. Otherwise the name of a server that may be the chief. */
const char *councils_possible_rival(const struct councils *councils);
/* Whether that is NULL, and all the servers have confirmed this memo or a later one. */
bool councils_have_confirmed(const struct councils *councils, uint64_t sequence);

/* Of two chiefs that meet, the one with the higher rank stays. It never falls. */
uint64_t councils_rank(const struct councils *councils);
/* Where other chiefs may be. Returns how many. */
size_t councils_list_rivals(const struct councils *councils, struct address rivals[MAX_RIVALS]);
