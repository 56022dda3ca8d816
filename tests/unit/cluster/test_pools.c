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

static const struct link_load LIGHT = {1, 1};

static void open_link(struct pools *sides[2], struct link_load load)
{
    Wire__Hello hello = greeting();
    sides[0] = pools_offer(&hello, load);
    sides[1] = pools_accept(&hello);
    assert_non_null(sides[1]);
}

static struct buffer *carry(struct pools *from, struct pools *to, const struct buffer *payload)
{
    Wire__Envelope message = {0};
    struct buffer *room = pools_reserve(from, payload->bytes);
    if (!room) return NULL;
    memcpy(room->data, payload->data, payload->bytes);
    assert_true(pools_lend(from, room, &message));
    buffer_unref(room);
    return pools_take(to, &message);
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
    open_link(sides, LIGHT);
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
    open_link(sides, LIGHT);
    struct buffer *payload = noise(&(struct random){0}, 2048);
    VECTOR(struct buffer *) held = {0};
    for (struct buffer *got; (got = carry(sides[0], sides[1], payload));)
        assert_true(VECTOR_PUSH(&held, got));
    assert_in_range(held.count, 1000, LEAST_POOL_BYTES / payload->bytes);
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

static void each_pool_has_room_for_its_own_load(void **state)
{
    (void)state;
    enum { BATCHES = 64, BATCH_BYTES = 256 * 224 * 224 * 3 };
    struct pools *sides[2];
    open_link(sides, (struct link_load){.to_caller = (size_t)BATCHES * BATCH_BYTES});
    struct buffer *rooms[BATCHES];
    for (size_t i = 0; i < BATCHES; i++) assert_non_null(rooms[i] = pools_reserve(sides[1], BATCH_BYTES));
    assert_null(pools_reserve(sides[0], LEAST_POOL_BYTES + 1));
    for (size_t i = 0; i < BATCHES; i++) buffer_unref(rooms[i]);
    pools_close(sides[0]);
    pools_close(sides[1]);
}

static void room_is_free_only_once_both_sides_have_dropped_it(void **state)
{
    (void)state;
    struct pools *sides[2];
    open_link(sides, LIGHT);
    for (size_t first_to_drop = 0; first_to_drop < 2; first_to_drop++) {
        Wire__Envelope message = {0};
        struct buffer *held[2] = {pools_reserve(sides[0], LEAST_POOL_BYTES)};
        assert_non_null(held[0]);
        assert_false(pools_lend(sides[1], held[0], &message));
        assert_true(pools_lend(sides[0], held[0], &message));
        assert_false(pools_lend(sides[0], held[0], &message));
        held[1] = pools_take(sides[1], &message);
        buffer_unref(held[first_to_drop]);
        assert_null(pools_reserve(sides[0], LEAST_POOL_BYTES));
        buffer_unref(held[!first_to_drop]);
    }
    pools_close(sides[0]);
    pools_close(sides[1]);
}

static void memory_that_is_smaller_than_its_header_says_is_refused(void **state)
{
    (void)state;
    Wire__Hello hello = greeting();
    struct pools *caller = pools_offer(&hello, LIGHT);
    const uint32_t granules = 1 << 20;
    assert_int_equal(pwrite((int)hello.pools_file, &granules, sizeof granules, 0), sizeof granules);
    assert_null(pools_accept(&hello));
    pools_close(caller);
}

static void only_the_links_own_memory_is_accepted_and_only_once(void **state)
{
    (void)state;
    Wire__Hello hello = greeting();
    struct pools *caller = pools_offer(&hello, LIGHT);
    Wire__Hello other_link = hello, other_file = hello;
    other_link.token++;
    other_file.pools_file = STDOUT_FILENO;
    assert_null(pools_accept(&other_link));
    assert_null(pools_accept(&other_file));
    assert_null(pools_reserve(caller, 1 << 17));

    struct pools *listener = pools_accept(&hello);
    struct buffer *payload = pools_reserve(caller, 1 << 17);
    assert_non_null(payload);
    assert_null(pools_accept(&hello));
    assert_null(pools_take(listener, &(Wire__Envelope){.pool_bytes = LEAST_POOL_BYTES + 1}));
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
        cmocka_unit_test(each_pool_has_room_for_its_own_load),
        cmocka_unit_test(room_is_free_only_once_both_sides_have_dropped_it),
        cmocka_unit_test(memory_that_is_smaller_than_its_header_says_is_refused),
        cmocka_unit_test(only_the_links_own_memory_is_accepted_and_only_once)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
