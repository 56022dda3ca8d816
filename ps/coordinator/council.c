#include "ps/coordinator/council.h"

#include "common/util.h"
#include "ps/coordinator/quorum.h"

static bool has_answered(const void *survey, uint64_t identity)
{
    return survey_has_answer_from(survey, identity);
}

static bool is_elected(const struct councils *councils)
{
    return councils->term == councils->survey->ballot;
}

static void remove_council(struct councils *councils, uint32_t index)
{
    memmove(&councils->items[index], &councils->items[index + 1],
            (--councils->count - index) * sizeof *councils->items);
}

/* Taking office */

bool councils_may_adopt(const struct councils *councils, const Wire__Memo *memo)
{
    const Wire__Council *council = present_council_of(memo);
    if (!council || !council->heir) return !councils->context->config.known_data;
    return is_quorum(council->servers, council->n_servers, council->heir->identity, has_answered,
                     councils->survey);
}

static void add_former_chief(struct councils *councils, const struct address *address)
{
    for (uint32_t i = 0; i < councils->former_count; i++)
        if (councils->former_chiefs[i].port == address->port &&
            strcmp(councils->former_chiefs[i].host, address->host) == 0)
            return;
    if (address->port && councils->former_count < MAX_FORMER_CHIEFS)
        councils->former_chiefs[councils->former_count++] = *address;
}

static bool read_council(struct council *council, const Wire__Council *wire)
{
    *council = (struct council){.replaced_in = wire->replaced_in};
    if (wire->n_servers > MAX_SHARDS || (wire->heir && !address_from_wire(&council->heir, wire->heir)))
        return false;
    for (; council->count < wire->n_servers; council->count++)
        council->servers[council->count] = wire->servers[council->count];
    copy_text(council->heir_name, sizeof council->heir_name, wire->heir_name);
    return true;
}

bool councils_adopt(struct councils *councils, const Wire__Memo *memo)
{
    councils->term = MAX_OF(councils->term, memo->term);
    councils->sequence = MAX_OF(councils->sequence, memo->sequence);
    councils->count = councils->former_count = 0;
    add_former_chief(councils, &councils->context->config.former_chief);
    for (size_t i = 0; i < memo->n_former_chiefs; i++) {
        const Wire__Address *wire = memo->former_chiefs[i];
        struct address address = {.port = (uint16_t)wire->port};
        copy_text(address.host, sizeof address.host, wire->host);
        add_former_chief(councils, &address);
    }
    for (; councils->count < memo->n_councils; councils->count++)
        if (councils->count == MAX_COUNCILS ||
            !read_council(&councils->items[councils->count], memo->councils[councils->count]))
            return false;
    const struct council *present = councils_present(councils);
    bool has_other_folder = councils->context->config.known_data || memo->chief_is_heir;
    councils->is_usurper = has_other_folder && !(present && present->heir.identity);
    return true;
}

void councils_hold_election(struct councils *councils)
{
    if (councils->is_usurper) return;
    for (const struct council *each = councils->items; each < councils->items + councils->count; each++)
        if (each->heir.identity &&
            !is_quorum(each->servers, each->count, each->heir.identity, has_answered, councils->survey))
            return;
    councils->term = councils->survey->ballot;
}

/* Doubts */

const struct council *councils_present(const struct councils *councils)
{
    return councils->count ? &councils->items[councils->count - 1] : NULL;
}

bool councils_replace(struct councils *councils, const struct council *next)
{
    const struct council *present = councils_present(councils);
    if (present && present->count == next->count && present->heir.identity == next->heir.identity &&
        strcmp(present->heir.host, next->heir.host) == 0 &&
        memcmp(present->servers, next->servers, next->count * sizeof *next->servers) == 0)
        return false;
    if (present) councils->items[councils->count - 1].replaced_in = councils->sequence + 1;
    if (present && !present->heir.identity) councils->count--;
    /* The oldest doubt is kept, so the chief stays in doubt at least as long as for that. */
    if (councils->count == MAX_COUNCILS) remove_council(councils, 1);
    councils->items[councils->count++] = *next;
    return true;
}

struct confirmation {
    const struct member_list *members;
    uint64_t sequence;
};

static bool has_confirmed(const void *context, uint64_t identity)
{
    const struct confirmation *confirmation = context;
    const struct member_entry *member = members_find(confirmation->members, identity);
    return member && member->confirmed_memo >= confirmation->sequence;
}

void councils_settle_doubts(struct councils *councils)
{
    for (uint32_t i = MAX_OF(councils->count, 1) - 1; is_elected(councils) && i-- > 0;) {
        const struct council *doubt = &councils->items[i];
        const struct confirmation later = {councils->members, doubt->replaced_in};
        if (has_confirmed(&later, doubt->heir.identity) ||
            is_quorum(doubt->servers, doubt->count, doubt->heir.identity, has_confirmed, &later))
            remove_council(councils, i);
    }
}

void councils_note_death(struct councils *councils, uint64_t identity)
{
    for (uint32_t i = councils->count; i-- > 0;) {
        if (councils->items[i].heir.identity != identity) continue;
        councils->items[i].heir = (struct address){0};
        if (i + 1 < councils->count) remove_council(councils, i);
    }
}

static bool lacks_only_the_heir(const struct councils *councils, const struct council *council)
{
    for (uint32_t i = 0; i < council->count; i++)
        if (council->servers[i] != council->heir.identity &&
            !members_find(councils->members, council->servers[i]))
            return false;
    return true;
}

/* Before it died, the heir may have been elected by the servers that are away, and made one of them its heir.
 */
void councils_note_newcomer(struct councils *councils, const struct member_entry *shard)
{
    for (uint32_t i = 0; i < councils->count; i++) {
        const struct council *council = &councils->items[i];
        uint64_t heir = council->heir.identity;
        if (!heir || members_find(councils->members, heir) ||
            !member_succeeds(shard, &council->heir, council->heir_name) ||
            !lacks_only_the_heir(councils, council))
            continue;
        councils_note_death(councils, heir);
        return;
    }
}

const char *councils_possible_rival(const struct councils *councils)
{
    if (councils->count > 1) return councils->items[0].heir_name;
    return is_elected(councils) ? NULL : "another server";
}

bool councils_have_confirmed(const struct councils *councils, uint64_t sequence)
{
    const struct council *council = councils_present(councils);
    const struct confirmation confirmation = {councils->members, sequence};
    for (uint32_t i = 0; council && i < council->count; i++)
        if (!has_confirmed(&confirmation, council->servers[i])) return false;
    return council && !councils_possible_rival(councils);
}

/* Meeting another chief */

uint64_t councils_rank(const struct councils *councils)
{
    bool won_its_term = councils->term && (uint32_t)councils->term == (uint32_t)councils->survey->ballot;
    return 2 * councils->term + won_its_term;
}

size_t councils_list_rivals(const struct councils *councils, struct address rivals[MAX_RIVALS])
{
    size_t count = 0;
    for (; count < councils->former_count; count++) rivals[count] = councils->former_chiefs[count];
    if (count == 0 && councils->context->config.former_chief.port)
        rivals[count++] = councils->context->config.former_chief;
    for (const struct council *each = councils->items; each < councils->items + councils->count; each++) {
        if (!each->heir.port || members_find(councils->members, each->heir.identity)) continue;
        rivals[count] = each->heir;
        if (!*rivals[count].host) strcpy(rivals[count].host, "127.0.0.1");
        count++;
    }
    return count;
}
