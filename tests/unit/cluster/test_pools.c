#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <cmocka.h>

#include "common/net/pools.h"
#include "common/random.h"
#include "common/vector.h"

static Wire__Hello greeting(void)
{
    Wire__Hello hello = WIRE__HELLO__INIT;
    hello.token = 7;
    return hello;
}

static struct buffer *noise(struct random *random, size_t words)
{
    struct buffer *payload = buffer_create(words * sizeof(uint64_t));
    for (size_t i = 0; i < words; i++) ((uint64_t *)payload->data)[i] = random_bits(random);
    return payload;
}

static void open_link(struct pools *sides[2])
{
    Wire__Hello hello = greeting();
    sides[0] = pools_offer(&hello);
    sides[1] = pools_accept(&hello);
    assert_non_null(sides[1]);
}

static struct buffer *carry(struct pools *from, struct pools *to, const struct buffer *payload)
{
    Wire__Envelope message = {0};
    return pools_put(from, payload, &message) ? pools_take(to, &message) : NULL;
}

static void assert_same_and_drop(struct buffer *sent, struct buffer *got)
{
    assert_non_null(got);
    assert_int_equal(got->bytes, sent->bytes);
    assert_int_equal(memcmp(got->data, sent->data, got->bytes), 0);
    buffer_unref(got);
    buffer_unref(sent);
}

static void payloads_stay_whole_while_others_come_and_go_and_after_their_link(void **state)
{
    (void)state;
    enum { HELD = 20 };
    struct pools *sides[2];
    open_link(sides);
    struct random random = {.key = 1};
    struct buffer *sent[HELD], *got[HELD];
    for (size_t i = 0; i < 10 * HELD; i++) {
        size_t slot = i < HELD ? i : random_below(&random, HELD), from = random_below(&random, 2);
        if (i >= HELD) assert_same_and_drop(sent[slot], got[slot]);
        sent[slot] = noise(&random, 4096 + random_below(&random, 1 << 17));
        got[slot] = carry(sides[from], sides[!from], sent[slot]);
    }
    pools_close(sides[0]);
    pools_close(sides[1]);
    for (size_t slot = 0; slot < HELD; slot++) assert_same_and_drop(sent[slot], got[slot]);
}

static void a_full_pool_refuses_until_a_payload_is_dropped(void **state)
{
    (void)state;
    struct pools *sides[2];
    open_link(sides);
    struct buffer *payload = noise(&(struct random){0}, 2048);
    VECTOR(struct buffer *) held = {0};
    for (struct buffer *got; (got = carry(sides[0], sides[1], payload));)
        assert_true(VECTOR_PUSH(&held, got));
    assert_in_range(held.count, 1000, POOL_BYTES / payload->bytes);
    const void *room = held.items[500]->data;
    buffer_unref(held.items[500]);
    held.items[500] = carry(sides[0], sides[1], payload);
    assert_non_null(held.items[500]);
    assert_ptr_equal(held.items[500]->data, room);
    for (size_t i = 0; i < held.count; i++) buffer_unref(held.items[i]);
    free(held.items);
    buffer_unref(payload);
    pools_close(sides[0]);
    pools_close(sides[1]);
}

static void only_the_links_own_memory_is_accepted_and_only_once(void **state)
{
    (void)state;
    Wire__Hello hello = greeting();
    struct pools *caller = pools_offer(&hello);
    struct buffer *payload = noise(&(struct random){0}, 1 << 14);
    Wire__Hello other_link = hello, other_file = hello;
    other_link.token++;
    other_file.pools_file = STDOUT_FILENO;
    assert_null(pools_accept(&other_link));
    assert_null(pools_accept(&other_file));
    assert_false(pools_put(caller, payload, &(Wire__Envelope){0}));

    struct pools *listener = pools_accept(&hello);
    assert_true(pools_put(caller, payload, &(Wire__Envelope){0}));
    assert_null(pools_accept(&hello));
    assert_null(pools_take(listener, &(Wire__Envelope){.pool_bytes = POOL_BYTES + 1}));
    assert_null(pools_take(listener, &(Wire__Envelope){.pool_granule = UINT32_MAX, .pool_bytes = 1}));
    assert_null(pools_take(NULL, &(Wire__Envelope){.pool_bytes = 1}));
    buffer_unref(payload);
    pools_close(listener);
    pools_close(caller);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(payloads_stay_whole_while_others_come_and_go_and_after_their_link),
        cmocka_unit_test(a_full_pool_refuses_until_a_payload_is_dropped),
        cmocka_unit_test(only_the_links_own_memory_is_accepted_and_only_once)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
