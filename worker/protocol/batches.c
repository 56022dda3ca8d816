#include "worker/protocol/batches.h"

#include "common/util.h"

#define ASK_ANOTHER_AFTER_SECONDS 10.0

enum {
    TOWERS_PER_DEVICE = 4, /* The most that one device computes at once. */
    SMALL_BATCHES_BYTES = 256 << 20,
    MAX_SMALL_BATCHES = 64,
    FAR_HANDICAP = 2, /* A feeder on another host is asked once a near one has this many more to do. */
};

/* Room for the batches that the devices compute on, and as many again to follow them. Evaluation keeps every
 * device busy, however few the towers. Small batches cost little memory, so more of them may wait. */
static uint32_t prefetch_capacity(const struct plan *plan, size_t devices)
{
    size_t computing = MAX_OF(MIN_OF(plan->towers, TOWERS_PER_DEVICE * devices), devices);
    size_t small = MIN_OF(SMALL_BATCHES_BYTES / plan_batch_bytes(plan), MAX_SMALL_BATCHES);
    return (uint32_t)MIN_OF(MAX_OF(2 * computing, small), MAX_BATCH_REQUESTS);
}

void batches_init(struct batches *batches, const struct plan *plan, const struct outbox *out,
                  uint64_t identity, uint32_t devices)
{
    *batches = (struct batches){
        .plan = plan, .out = out, .identity = identity, .capacity = prefetch_capacity(plan, devices)};
}

void batches_free(struct batches *batches)
{
    batches_want(batches, NULL, 0, 0);
}

static struct feeder *find_feeder(struct batches *batches, uint64_t identity)
{
    for (uint32_t i = 0; i < batches->feeder_count; i++)
        if (batches->feeders[i].identity == identity) return &batches->feeders[i];
    return NULL;
}

static struct request *find_request(struct batches *batches, struct batch_key key)
{
    for (uint32_t i = 0; i < batches->request_count; i++) {
        struct batch_key other = batches->requests[i].key;
        if (other.split == key.split && other.step == key.step && other.unit == key.unit)
            return &batches->requests[i];
    }
    return NULL;
}

static void lose_link(struct batches *batches, struct feeder *feeder)
{
    for (uint32_t i = 0; i < batches->request_count; i++)
        if (batches->requests[i].asked == feeder->link) batches->requests[i].asked = 0;
    feeder->link = 0;
    feeder->unanswered = 0;
}

static bool is_listed(const Wire__Roster *roster, uint64_t identity)
{
    for (size_t i = 0; i < roster->n_feeders; i++)
        if (roster->feeders[i]->identity == identity) return true;
    return false;
}

/* Each worker starts at another place in the list. */
static bool add_feeders(struct batches *batches, const Wire__Roster *roster, bool near)
{
    const struct outbox *out = batches->out;
    struct link_load load = {.to_caller = batches->capacity * plan_batch_bytes(batches->plan)};
    size_t start = batches->identity % MAX_MEMBERS;
    for (size_t i = 0; i < roster->n_feeders && batches->feeder_count < MAX_FEEDERS; i++) {
        struct address address;
        if (!address_from_wire(&address, roster->feeders[(start + i) % roster->n_feeders])) return false;
        if (find_feeder(batches, address.identity) || (near && !out->is_near(out->context, &address)))
            continue;
        batches->feeders[batches->feeder_count++] =
            (struct feeder){.identity = address.identity, .near = near};
        out->dial(out->context, WIRE__SERVICE__SERVICE_FEEDER, &address, load);
    }
    return true;
}

bool batches_on_roster(struct batches *batches, const Wire__Roster *roster)
{
    const struct outbox *out = batches->out;
    for (uint32_t i = batches->feeder_count; i-- > 0;) {
        struct feeder *feeder = &batches->feeders[i];
        if (is_listed(roster, feeder->identity)) continue;
        lose_link(batches, feeder);
        out->hang_up(out->context, feeder->identity);
        *feeder = batches->feeders[--batches->feeder_count];
    }
    return add_feeders(batches, roster, true) && add_feeders(batches, roster, false);
}

static bool is_sound_batch(const struct plan *plan, const struct link_event *event)
{
    if (event->message->body_case != WIRE__ENVELOPE__BODY_BATCH || !payload_is(event, plan_batch_bytes(plan)))
        return false;
    const int32_t *labels = batch_labels(event->payload->data);
    int64_t outputs = plan->model->layers[plan->model->layer_count - 1].in.channels;
    for (uint32_t i = 0; i < plan->tower_images; i++)
        if (labels[i] < LABEL_DAMAGED || labels[i] >= outputs) return false;
    return true;
}

struct buffer *batches_on_link(struct batches *batches, const struct link_event *event)
{
    struct feeder *feeder = find_feeder(batches, event->callee);
    if (!feeder) return NULL;
    if (event->kind == LINK_UP) feeder->link = event->link;
    if (event->kind == LINK_DOWN) lose_link(batches, feeder);
    if (event->kind != LINK_MESSAGE) return NULL;
    if (!feeder->unanswered || !is_sound_batch(batches->plan, event)) {
        batches->out->reject(batches->out->context, event->link, "a batch that does not fit the job");
        batches->out->hang_up(batches->out->context, feeder->identity);
        lose_link(batches, feeder);
        return NULL;
    }
    feeder->unanswered--;
    struct request *request = find_request(batches, batch_key_from_wire(event->message->batch));
    if (!request || request->batch) return NULL;
    request->batch = buffer_ref(event->payload);
    return request->batch;
}

static struct feeder *least_busy_feeder(struct batches *batches, link_id except)
{
    struct feeder *best = NULL;
    uint32_t least = UINT32_MAX;
    for (struct feeder *feeder = batches->feeders; feeder < batches->feeders + batches->feeder_count;
         feeder++) {
        uint32_t load = feeder->unanswered + (feeder->near ? 0 : FAR_HANDICAP);
        if (!feeder->link || feeder->link == except || feeder->unanswered >= batches->capacity ||
            load >= least)
            continue;
        best = feeder;
        least = load;
    }
    return best;
}

/* A feeder can be alive and still stuck, on a network disk for one. */
static void ask_if_due(struct batches *batches, struct request *request, double now)
{
    if (request->batch || (request->asked && now - request->asked_at < ASK_ANOTHER_AFTER_SECONDS)) return;
    struct feeder *feeder = least_busy_feeder(batches, request->asked);
    if (!feeder) return;
    feeder->unanswered++;
    request->asked = feeder->link;
    request->asked_at = now;
    Wire__BatchKey key = batch_key_to_wire(request->key);
    outbox_send(batches->out, feeder->link, ENVELOPE(BATCH_REQUEST, batch_request, &key), NULL);
}

void batches_want(struct batches *batches, const struct batch_key *keys, uint32_t count, double now)
{
    struct request wanted[MAX_BATCH_REQUESTS];
    for (uint32_t i = 0; i < count; i++) {
        struct request *known = find_request(batches, keys[i]);
        wanted[i] = known ? *known : (struct request){.key = keys[i]};
        if (known) known->batch = NULL;
    }
    for (uint32_t i = 0; i < batches->request_count; i++) buffer_unref(batches->requests[i].batch);
    batches->request_count = count;
    for (uint32_t i = 0; i < count; i++) {
        batches->requests[i] = wanted[i];
        ask_if_due(batches, &batches->requests[i], now);
    }
}

struct buffer *batches_take(struct batches *batches, struct batch_key key)
{
    struct request *request = find_request(batches, key);
    struct buffer *batch = request ? request->batch : NULL;
    if (batch) *request = batches->requests[--batches->request_count];
    return batch;
}
