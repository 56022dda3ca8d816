/* How many batches a worker fetches ahead, and the room that it asks of a feeder's link. */
#include "client/protocol/batches.h"
#include "tests/unit/job/support.h"

static struct plan *plan_with(const char *flags)
{
    struct error err;
    struct plan *plan = try_plan(flags, 1000000, &err);
    assert_non_null(plan);
    return plan;
}

static uint32_t capacity_of(const char *flags, uint32_t devices)
{
    struct plan *plan = plan_with(flags);
    struct batches batches;
    batches_init(&batches, plan->layout, NULL, 1, devices);
    plan_destroy(plan);
    return batches.capacity;
}

#define JOB "--model resnet18 --data x --steps 1 --image-size 224 "

static void the_next_steps_batches_fit_beside_this_steps(void **state)
{
    (void)state;
    assert_int_equal(capacity_of(JOB "--batch 2048 --towers 8", 8), 16);
    assert_int_equal(capacity_of(JOB "--batch 2048 --towers 32", 8), 64);
    assert_int_equal(capacity_of(JOB "--batch 1024 --towers 4", 1), 8);
    assert_true(capacity_of(JOB "--batch 2048 --towers 64", 8) >= 64);
}

static void accumulation_does_not_fill_the_memory(void **state)
{
    (void)state;
    assert_int_equal(capacity_of(JOB "--batch 32768 --towers 128", 1), 8);
    assert_int_equal(capacity_of(JOB "--batch 4096 --towers 4096", MAX_DEVICES), MAX_BATCH_REQUESTS);
}

static void note_load(void *context, Wire__Service service, const struct address *address,
                      struct link_load load)
{
    (void)service, (void)address;
    *(struct link_load *)context = load;
}

static bool is_near(void *context, const struct address *address)
{
    (void)context, (void)address;
    return true;
}

static void one_feeders_link_can_carry_every_batch(void **state)
{
    (void)state;
    struct plan *plan = plan_with(JOB "--batch 2048 --towers 8");
    struct link_load load = {0};
    struct outbox out = {.context = &load, .dial = note_load, .is_near = is_near};
    struct batches batches;
    batches_init(&batches, plan->layout, &out, 1, 8);
    struct address address = {.identity = 5};
    Wire__Address feeder = address_to_wire(&address), *feeders = &feeder;
    Wire__Roster roster = WIRE__ROSTER__INIT;
    roster.feeders = &feeders;
    roster.n_feeders = 1;
    assert_true(batches_on_roster(&batches, &roster));
    assert_true(load.to_caller >= (size_t)16 * 256 * 224 * 224 * 3);
    plan_destroy(plan);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_next_steps_batches_fit_beside_this_steps),
        cmocka_unit_test(accumulation_does_not_fill_the_memory),
        cmocka_unit_test(one_feeders_link_can_carry_every_batch),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
