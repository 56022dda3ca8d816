/* payload.c: a payload is a `struct buffer` under its public name. */
#include "client/belfry.h"
#include "common/buffer.h"

const void *belfry_payload_data(const struct belfry_payload *payload)
{
    return ((const struct buffer *)payload)->data;
}

size_t belfry_payload_bytes(const struct belfry_payload *payload)
{
    return ((const struct buffer *)payload)->bytes;
}

void belfry_payload_retain(struct belfry_payload *payload)
{
    buffer_ref((struct buffer *)payload);
}

void belfry_payload_release(struct belfry_payload *payload)
{
    buffer_unref((struct buffer *)payload);
}
