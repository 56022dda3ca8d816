/* protocol.h: a worker's part in the job, as a pure state machine: an event and the time go in, messages and
 * tasks for the devices come out. */
#pragma once
#include "common/net/link.h"
#include "worker/engine/devices.h"

struct protocol;

/* The first four mean what their namesakes in devices.h do; all of them but `run` may be NULL. */
struct protocol_io {
    const struct outbox *out;
    void *context;
    void (*run)(void *context, const struct device_task *task);
    void (*cancel)(void *context);
    void (*preload_weights)(void *context, uint64_t set_id, uint32_t chunk, struct buffer *values);
    void (*preload_batch)(void *context, struct buffer *batch);
    void (*fail)(void *context, const struct error *err);
};

/* The layout and the description are borrowed. */
struct protocol_config {
    const struct layout *layout;
    uint64_t identity;
    uint32_t devices;
    const char *description;
    struct protocol_io io;
};

/* NULL when memory is short. */
struct protocol *protocol_create(const struct protocol_config *config);
void protocol_destroy(struct protocol *protocol);

/* Names the engines that the devices use, for each chief that it reaches from now on. Borrows the text. */
void protocol_set_engines(struct protocol *protocol, const char *engines);

void protocol_on_chief(struct protocol *protocol, const struct link_event *event, double now);
/* The links that it has dialled: to shards and feeders. */
void protocol_on_peer(struct protocol *protocol, const struct link_event *event, double now);
/* Takes over the event's sum. */
void protocol_on_device(struct protocol *protocol, const struct device_event *event, double now);
void protocol_on_tick(struct protocol *protocol, double now);
