#include "common/net/wire.h"

#include "common/build.h"
#include "common/util.h"

struct version version_from_wire(const Wire__Version *wire)
{
    return wire ? (struct version){wire->generation, wire->step, wire->attempt} : (struct version){0};
}

Wire__Version version_to_wire(struct version version)
{
    Wire__Version wire = WIRE__VERSION__INIT;
    wire.generation = version.generation;
    wire.step = version.step;
    wire.attempt = version.attempt;
    return wire;
}

struct span span_from_wire(const Wire__Span *wire)
{
    return wire ? (struct span){wire->first, wire->count} : (struct span){0};
}

Wire__Span span_to_wire(struct span span)
{
    Wire__Span wire = WIRE__SPAN__INIT;
    wire.first = span.first;
    wire.count = span.count;
    return wire;
}

struct batch_key batch_key_from_wire(const Wire__BatchKey *wire)
{
    return (struct batch_key){wire->validation ? SPLIT_VAL : SPLIT_TRAIN, wire->step, wire->unit};
}

Wire__BatchKey batch_key_to_wire(struct batch_key key)
{
    Wire__BatchKey wire = WIRE__BATCH_KEY__INIT;
    wire.validation = key.split == SPLIT_VAL;
    wire.step = key.step;
    wire.unit = key.unit;
    return wire;
}

Wire__Address address_to_wire(const struct address *address)
{
    Wire__Address wire = WIRE__ADDRESS__INIT;
    wire.identity = address->identity;
    wire.host = (char *)address->host;
    wire.port = address->port;
    wire.local_socket = address->local_socket;
    return wire;
}

bool address_from_wire(struct address *address, const Wire__Address *wire)
{
    if (!wire || wire->identity == 0 || wire->port > UINT16_MAX || strlen(wire->host) >= MAX_HOST_BYTES)
        return false;
    *address = (struct address){
        .identity = wire->identity, .port = (uint16_t)wire->port, .local_socket = wire->local_socket};
    copy_text(address->host, sizeof address->host, wire->host);
    return true;
}

Wire__Facts facts_to_wire(const struct data_facts *facts)
{
    Wire__Facts wire = WIRE__FACTS__INIT;
    wire.train_samples = facts->train_samples;
    wire.val_samples = facts->val_samples;
    wire.image_size = facts->image_size;
    wire.fingerprint = facts->fingerprint;
    wire.index_fingerprint = facts->index_fingerprint;
    wire.val_name = (char *)facts->val_name;
    wire.val_is_test = facts->val_is_test;
    wire.zero_based = facts->zero_based;
    wire.n_class_names = facts->class_count;
    wire.class_names = facts->class_names;
    wire.n_reading = facts->reading_lines;
    wire.reading = facts->reading;
    return wire;
}

bool facts_from_wire(struct data_facts *facts, const Wire__Facts *wire)
{
    const uint64_t max_samples = UINT64_C(1) << 40;
    if (!wire || wire->n_class_names > MAX_CLASSES || wire->train_samples > max_samples ||
        wire->val_samples > INT32_MAX || wire->image_size > UINT16_MAX)
        return false;
    *facts = (struct data_facts){.train_samples = wire->train_samples,
                                 .val_samples = wire->val_samples,
                                 .image_size = wire->image_size,
                                 .fingerprint = wire->fingerprint,
                                 .index_fingerprint = wire->index_fingerprint,
                                 .val_is_test = wire->val_is_test,
                                 .image_record = wire->image_record,
                                 .zero_based = wire->zero_based,
                                 .class_count = (uint32_t)wire->n_class_names,
                                 .class_names = wire->class_names};
    copy_text(facts->val_name, sizeof facts->val_name, wire->val_name);
    return true;
}

Wire__Ready ready_to_wire(const char *description, uint64_t layout_digest)
{
    Wire__Ready ready = WIRE__READY__INIT;
    ready.description = (char *)description;
    ready.layout_digest = layout_digest;
    ready.build = (char *)build_name;
    return ready;
}

bool metric_sums_from_wire(struct metric_sums *sums, const double *values, size_t count)
{
    if (count == METRIC_SLOTS) memcpy(sums->slots, values, sizeof sums->slots);
    return count == METRIC_SLOTS;
}
