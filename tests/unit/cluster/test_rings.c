#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>
#include <unistd.h>

#include <cmocka.h>

#include "common/net/rings.h"
#include "common/random.h"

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

static void payloads_arrive_whole_however_far_the_reader_lags(void **state)
{
    (void)state;
    enum { PAYLOADS = 120 };
    Wire__Hello hello = greeting();
    struct rings *sides[2] = {rings_offer(&hello)};
    sides[1] = rings_accept(&hello);
    assert_non_null(sides[1]);
    struct random random = {.key = 1};
    for (int from = 0; from < 2; from++) {
        struct buffer *sent[PAYLOADS];
        Wire__Envelope messages[PAYLOADS];
        size_t put = 0, refusals = 0;
        for (size_t taken = 0; taken < PAYLOADS;) {
            if (put < PAYLOADS && (put == taken || random_below(&random, 5) < 3)) {
                sent[put] = noise(&random, 4096 + random_below(&random, RING_BYTES / 40));
                bool had_room = rings_have_room(sides[from]);
                bool fitted = rings_put(sides[from], sent[put], &messages[put]);
                assert_true(fitted || !had_room);
                if (!fitted) buffer_unref(sent[put]);
                put += fitted;
                refusals += !fitted;
                continue;
            }
            struct buffer *got = rings_take(sides[!from], &messages[taken]);
            assert_int_equal(got->bytes, sent[taken]->bytes);
            assert_int_equal(memcmp(got->data, sent[taken]->data, got->bytes), 0);
            buffer_unref(got);
            buffer_unref(sent[taken++]);
        }
        assert_true(refusals > 0);
    }
    rings_close(sides[0]);
    rings_close(sides[1]);
}

static void only_the_links_own_memory_is_accepted_and_only_once(void **state)
{
    (void)state;
    Wire__Hello hello = greeting();
    struct rings *caller = rings_offer(&hello);
    struct buffer *payload = noise(&(struct random){0}, 1 << 14);
    Wire__Hello other_link = hello, other_file = hello;
    other_link.token++;
    other_file.rings_file = STDOUT_FILENO;
    assert_null(rings_accept(&other_link));
    assert_null(rings_accept(&other_file));
    assert_false(rings_put(caller, payload, &(Wire__Envelope){0}));

    struct rings *listener = rings_accept(&hello);
    assert_true(rings_put(caller, payload, &(Wire__Envelope){0}));
    assert_null(rings_accept(&hello));
    assert_null(rings_take(listener, &(Wire__Envelope){.ring_bytes = RING_BYTES + 1}));
    assert_null(rings_take(NULL, &(Wire__Envelope){.ring_bytes = 1}));
    buffer_unref(payload);
    rings_close(listener);
    rings_close(caller);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(payloads_arrive_whole_however_far_the_reader_lags),
                                       cmocka_unit_test(only_the_links_own_memory_is_accepted_and_only_once)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
