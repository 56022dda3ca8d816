#include "ps/coordinator/memo.h"

#include <stdlib.h>

#include "common/util.h"
#include "ps/coordinator/record_wire.h"

void memo_free(struct memo *memo)
{
    free(memo->notes);
    free(memo->records.items);
    free(memo->packed.data);
}

static bool is_kept(const struct memo *memo)
{
    return memo->context->cluster->replicas > 1;
}

void memo_set_notes(struct memo *memo, const char *notes)
{
    char *copy = strdup(notes);
    if (!copy) lifecycle_fail_for_memory(memo->lifecycle);
    free(memo->notes);
    memo->notes = copy;
}

/* The records */

static void drop_written_records(struct memo *memo)
{
    uint64_t everywhere = memo->written;
    for (size_t i = 0; i < memo->members->joined.count; i++) {
        const struct member_entry *member = memo->members->joined.items[i];
        if (member->has_folder) everywhere = MIN_OF(everywhere, member->copied_log);
    }
    struct log_record *records = memo->records.items;
    size_t count = memo->records.count, dropped = 0;
    while (dropped < count &&
           (record_position(&records[dropped]) <= everywhere || count - dropped >= MAX_MEMO_RECORDS))
        memo->dropped = record_position(&records[dropped++]);
    memo->records.count -= dropped;
    if (dropped) memmove(records, records + dropped, memo->records.count * sizeof *records);
}

void memo_add_record(struct memo *memo, const struct log_record *record)
{
    if (!is_kept(memo)) return;
    drop_written_records(memo);
    if (!VECTOR_PUSH(&memo->records, *record)) lifecycle_fail_for_memory(memo->lifecycle);
}

void memo_on_log_opened(struct memo *memo, const struct progress *progress)
{
    uint64_t end = progress_position(progress);
    while (memo->records.count && record_position(&memo->records.items[memo->records.count - 1]) > end)
        memo->records.count--;
    /* A checkpoint may be ahead of them. */
    if (memo->records.count &&
        position_step(record_position(&memo->records.items[memo->records.count - 1])) < progress->step)
        memo->records.count = 0;
    if (!memo->records.count) memo->dropped = end;
    memo->written = end;
    for (size_t i = 0; i < memo->members->joined.count; i++) {
        struct member_entry *member = memo->members->joined.items[i];
        member->copied_log = MIN_OF(member->copied_log, end);
    }
}

bool memo_completes_log_of(const struct memo *memo, const struct member_entry *shard)
{
    return shard->has_log && shard->copied_log >= memo->dropped;
}

/* Packing */

/* Room for the messages that a Wire__Memo points to. */
struct memo_parts {
    Wire__Council councils[MAX_COUNCILS], *council_list[MAX_COUNCILS];
    Wire__Address heirs[MAX_COUNCILS], former[MAX_FORMER_CHIEFS], *former_list[MAX_FORMER_CHIEFS];
};

static void add_councils(Wire__Memo *wire, struct memo_parts *parts, struct councils *councils)
{
    wire->term = councils->term;
    wire->sequence = ++councils->sequence;
    wire->councils = parts->council_list;
    for (size_t i = 0; i < councils->count; wire->n_councils = ++i) {
        struct council *council = &councils->items[i];
        Wire__Council *message = parts->council_list[i] = &parts->councils[i];
        wire__council__init(message);
        message->servers = council->servers;
        message->n_servers = council->count;
        message->replaced_in = council->replaced_in;
        if (!council->heir.identity) continue;
        parts->heirs[i] = address_to_wire(&council->heir);
        message->heir = &parts->heirs[i];
        message->heir_name = council->heir_name;
    }
    wire->former_chiefs = parts->former_list;
    for (size_t i = 0; i < councils->former_count; wire->n_former_chiefs = ++i) {
        parts->former[i] = address_to_wire(&councils->former_chiefs[i]);
        parts->former_list[i] = &parts->former[i];
    }
}

ProtobufCBinaryData memo_pack(struct memo *memo, const struct memo_state *state)
{
    if (!is_kept(memo)) return memo->packed;
    struct memo_parts parts;
    Wire__Version version = version_to_wire(state->state);
    Wire__Progress progress = progress_to_wire(&state->progress);
    Wire__Memo wire = WIRE__MEMO__INIT;
    add_councils(&wire, &parts, memo->councils);
    wire.chief = memo->context->config.identity;
    wire.chief_is_heir = memo->context->config.known_data != NULL;
    wire.takeover_seconds = memo->context->cluster->takeover_seconds;
    wire.state = &version;
    wire.progress = &progress;
    wire.engines = (char *)state->engines;
    wire.owes_checkpoint = state->owes_checkpoint;
    if (memo->notes) wire.notes = memo->notes;
    wire.records_follow = memo->dropped;

    size_t count = memo->records.count;
    Wire__Record *records = calloc(count + 1, sizeof *records);
    wire.records = calloc(count + 1, sizeof(Wire__Record *));
    for (size_t i = 0; records && wire.records && i < count; wire.n_records = ++i) {
        records[i] = record_to_wire(&memo->records.items[i]);
        wire.records[i] = &records[i];
    }
    free(memo->packed.data);
    memo->packed.data = wire.n_records == count ? malloc(wire__memo__get_packed_size(&wire)) : NULL;
    memo->packed.len = memo->packed.data ? wire__memo__pack(&wire, memo->packed.data) : 0;
    if (!memo->packed.data) lifecycle_fail_for_memory(memo->lifecycle);
    free(wire.records);
    free(records);
    return memo->packed;
}

static bool fits_job(const struct layout *layout, const struct memo_state *state)
{
    const struct progress *progress = &state->progress;
    return state->state.generation && state->state.step <= progress->step &&
           progress->step <= layout->total_steps && progress_is_valid(progress) &&
           strlen(state->engines) < ENGINES_BYTES;
}

bool memo_adopt(struct memo *memo, const Wire__Memo *wire, struct memo_state *state)
{
    *state = (struct memo_state){version_from_wire(wire->state), progress_from_wire(wire->progress),
                                 wire->engines, wire->owes_checkpoint};
    if (!fits_job(memo->context->layout, state) || wire->n_records > MAX_MEMO_RECORDS ||
        !councils_adopt(memo->councils, wire))
        return false;
    memo_set_notes(memo, wire->notes);
    memo->records.count = 0;
    uint64_t position = memo->dropped = wire->records_follow;
    for (size_t i = 0; i < wire->n_records; i++) {
        struct log_record record;
        if (!record_from_wire(&record, wire->records[i]) || record_position(&record) <= position)
            return false;
        position = record_position(&record);
        if (!VECTOR_PUSH(&memo->records, record)) lifecycle_fail_for_memory(memo->lifecycle);
    }
    return position <= progress_position(&state->progress);
}
