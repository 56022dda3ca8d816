#include "ps/run/transfer.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>
#include <xxhash.h>

#include "common/settings/cluster.h"
#include "common/util.h"
#include "ps/run/checkpoint_files.h"

enum { BLOCK_BYTES = 4 << 20, MAX_HEADER_BYTES = 100 << 20 };

struct block_work {
    struct work work;
    struct transfer *transfer;
    link_id link;
    uint64_t step, offset;
    struct buffer *bytes; /* NULL where reading has failed, or the fetch has. */
    struct error error;
};

/* Up to `bytes`, fewer at the file's end; NULL if there are none. */
static struct buffer *read_block(const char *folder, uint64_t step, uint64_t offset, uint64_t bytes,
                                 uint64_t *file_bytes)
{
    char path[PATH_MAX];
    checkpoint_path_in(folder, step, path);
    int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0) return NULL;
    struct stat status;
    *file_bytes = fstat(fd, &status) == 0 ? (uint64_t)status.st_size : 0;
    struct buffer *block = offset < *file_bytes ? buffer_create(MIN_OF(bytes, *file_bytes - offset)) : NULL;
    bool whole = block && pread(fd, block->data, block->bytes, (off_t)offset) == (ssize_t)block->bytes;
    close(fd);
    if (!whole) buffer_unref(block);
    return whole ? block : NULL;
}

struct checkpoint_id checkpoint_id_at(const char *folder, uint64_t step)
{
    struct checkpoint_id file = {.step = step};
    uint64_t header_bytes = 0;
    struct buffer *length = read_block(folder, step, 0, sizeof header_bytes, &file.bytes);
    if (!length) return (struct checkpoint_id){0};
    memcpy(&header_bytes, length->data, length->bytes);
    buffer_unref(length);
    struct buffer *header =
        read_block(folder, step, sizeof header_bytes, MIN_OF(header_bytes, MAX_HEADER_BYTES), &file.bytes);
    if (!header) return (struct checkpoint_id){0};
    file.digest = XXH3_64bits(header->data, header->bytes);
    buffer_unref(header);
    return file;
}

static Wire__FileBlock describe(struct checkpoint_id file, uint64_t offset)
{
    Wire__FileBlock block = WIRE__FILE_BLOCK__INIT;
    block.step = file.step;
    block.file_bytes = file.bytes;
    block.digest = file.digest;
    block.offset = offset;
    return block;
}

void transfer_offer(const struct transfer *transfer, link_id link, struct offer offer)
{
    Wire__FileBlock message = describe(offer.file, 0);
    if (offer.changes) message.changes = offer.changes;
    if (offer.differences) message.differences = (char *)offer.differences;
    if (offer.defaults) message.defaults = (char *)offer.defaults;
    char turns[TURNS_TEXT_BYTES];
    history_format_turns(&offer.history, turns);
    message.origin = offer.history.origin;
    message.turns = turns;
    message.finished = offer.finished;
    message.number = offer.number;
    message.discards = offer.discards;
    outbox_send(transfer->out, link, ENVELOPE(FILE_OFFER, file_offer, &message), NULL);
}

struct run_history history_from_wire(const Wire__FileBlock *offer)
{
    struct run_history history = {.origin = offer->origin};
    history_parse_turns(&history, offer->turns);
    return history;
}

struct checkpoint_id checkpoint_id_from_wire(const Wire__FileBlock *offer)
{
    return offer->file_bytes ? (struct checkpoint_id){offer->step, offer->file_bytes, offer->digest}
                             : (struct checkpoint_id){0};
}

static bool submit(struct block_work work)
{
    struct block_work *copy = malloc(sizeof *copy);
    if (!copy) return false;
    *copy = work;
    buffer_ref(copy->bytes);
    thread_pool_submit(copy->transfer->disk, &copy->work);
    return true;
}

static void read_requested(struct work *base)
{
    struct block_work *work = (struct block_work *)base;
    uint64_t file_bytes = 0;
    work->bytes = read_block(work->transfer->folder, work->step, work->offset, BLOCK_BYTES, &file_bytes);
}

static void send_requested(struct work *base)
{
    struct block_work *work = (struct block_work *)base;
    Wire__FileBlock block = describe((struct checkpoint_id){.step = work->step}, work->offset);
    outbox_send(work->transfer->out, work->link, ENVELOPE(FILE_BLOCK, file_block, &block), work->bytes);
    work->transfer->reads_under_way--;
    buffer_unref(work->bytes);
    free(work);
}

static void on_request(struct transfer *transfer, const struct link_event *event)
{
    /* Each peer waits for one block before it asks for the next. */
    const Wire__FileBlock *request = event->message->file_request;
    if (transfer->reads_under_way < MAX_SHARDS && outbox_has_room(transfer->out, event->link) &&
        submit((struct block_work){.work = {read_requested, send_requested, NULL},
                                   .transfer = transfer,
                                   .link = event->link,
                                   .step = request->step,
                                   .offset = request->offset}))
        transfer->reads_under_way++;
    else
        transfer->out->close(transfer->out->context, event->link, NULL);
}

static void request_next(struct transfer *transfer)
{
    Wire__FileBlock request = describe(transfer->wanted, transfer->offset);
    outbox_send(transfer->out, transfer->source, ENVELOPE(FILE_REQUEST, file_request, &request), NULL);
}

void transfer_fetch(struct transfer *transfer, link_id link, struct checkpoint_id file)
{
    transfer->fetching = true;
    transfer->source = link;
    transfer->wanted = file;
    transfer->offset = 0;
    request_next(transfer);
}

static void write_received(struct work *base)
{
    struct block_work *work = (struct block_work *)base;
    struct transfer *transfer = work->transfer;
    char path[PATH_MAX];
    checkpoint_path_in(transfer->folder, work->step, path);
    if (!work->bytes || (transfer->may_write && !transfer->may_write(transfer->context))) {
        error_fail(&work->error, "the copy of %s was cut short", path);
        if (work->offset > 0) durable_file_discard(&transfer->file);
    } else if (work->offset > 0 || durable_file_begin(&transfer->file, path, &work->error)) {
        fwrite(work->bytes->data, 1, work->bytes->bytes, transfer->file.stream);
        if (work->offset + work->bytes->bytes == transfer->wanted.bytes)
            durable_file_finish(&transfer->file, &work->error);
    }
}

static void write_block(struct transfer *transfer, struct buffer *bytes);

static void after_write(struct work *base)
{
    struct block_work *work = (struct block_work *)base;
    struct transfer *transfer = work->transfer;
    transfer->writing = false;
    transfer->offset += work->bytes ? work->bytes->bytes : 0;
    if (work->error.code || transfer->offset == transfer->wanted.bytes) {
        transfer->fetching = false;
        transfer->fetched(transfer->context, work->error.code ? &work->error : NULL);
    } else if (transfer->source) {
        request_next(transfer);
    } else {
        write_block(transfer, NULL);
    }
    buffer_unref(work->bytes);
    free(work);
}

/* NULL ends the fetch as failed. */
static void write_block(struct transfer *transfer, struct buffer *bytes)
{
    transfer->writing = submit((struct block_work){.work = {write_received, after_write, NULL},
                                                   .transfer = transfer,
                                                   .step = transfer->wanted.step,
                                                   .offset = transfer->offset,
                                                   .bytes = bytes});
    if (transfer->writing) return;
    if (transfer->offset > 0) durable_file_discard(&transfer->file);
    transfer->fetching = false;
    transfer->fetched(transfer->context,
                      &(struct error){ERROR_FAILED, "no memory to copy a checkpoint; free some"});
}

static void on_block(struct transfer *transfer, const struct link_event *event)
{
    const Wire__FileBlock *block = event->message->file_block;
    if (!transfer->fetching || transfer->writing || event->link != transfer->source ||
        block->step != transfer->wanted.step || block->offset != transfer->offset)
        return;
    bool fits = payload_is(event, MIN_OF(transfer->wanted.bytes - transfer->offset, BLOCK_BYTES));
    write_block(transfer, fits ? event->payload : NULL);
}

bool transfer_on_link(struct transfer *transfer, const struct link_event *event)
{
    if (event->kind == LINK_DOWN && transfer->fetching && event->link == transfer->source) {
        transfer->source = 0;
        if (!transfer->writing) write_block(transfer, NULL);
    }
    if (event_is(event, WIRE__ENVELOPE__BODY_FILE_REQUEST))
        on_request(transfer, event);
    else if (event_is(event, WIRE__ENVELOPE__BODY_FILE_BLOCK))
        on_block(transfer, event);
    else
        return false;
    return true;
}
