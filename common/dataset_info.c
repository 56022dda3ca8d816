#include "common/dataset_info.h"

#include <stdlib.h>
#include <string.h>

bool dataset_is_valid(const Wire__Dataset *wire)
{
    return wire && wire->train_samples <= MAX_TRAIN_SAMPLES && wire->val_samples <= MAX_VAL_SAMPLES;
}

Wire__Dataset *dataset_copy(const Wire__Dataset *wire)
{
    uint8_t *packed = malloc(wire__dataset__get_packed_size(wire) + 1);
    Wire__Dataset *copy =
        packed ? wire__dataset__unpack(NULL, wire__dataset__pack(wire, packed), packed) : NULL;
    free(packed);
    return copy;
}

void dataset_free(Wire__Dataset *copy)
{
    if (copy) wire__dataset__free_unpacked(copy, NULL);
}

struct dataset_info dataset_from_wire(const Wire__Dataset *wire)
{
    return (struct dataset_info){wire->train_samples, wire->val_samples, wire->fingerprint,
                                 json_loads(wire->details, 0, NULL), wire->proposal};
}

Wire__Dataset dataset_to_wire(const struct dataset_info *info)
{
    Wire__Dataset wire = WIRE__DATASET__INIT;
    wire.train_samples = info->train_samples;
    wire.val_samples = info->val_samples;
    wire.fingerprint = info->fingerprint;
    wire.details = info->details ? json_dumps(info->details, JSON_COMPACT) : strdup("{}");
    wire.proposal = (Wire__Proposal *)info->proposal;
    return wire;
}
