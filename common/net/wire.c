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
