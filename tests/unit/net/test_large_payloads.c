/* Where large payloads lie, and which thread moves them. One loop serves both ends of real links. */
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "common/process.h"
#include "common/recycler.h"
#include "common/util.h"
#include "common/vector.h"
#include "feeder/server.h"
#include "tests/unit/job/support.h"

/* Those that a worker with eight GPUs holds: 588 MiB. */
enum { BATCHES = 16 };

/* A feeder's server lasts as long as its process, so all tests share these. */
static struct settings settings;
static struct net *listener, *caller;
static struct address address = {.host = "127.0.0.1"};
static struct plan *plan;
static struct feeder_server *feeder;

static link_id dialled;
static VECTOR(struct buffer *) received;

static void on_event(void *context, const struct link_event *event)
{
    (void)context;
    assert_int_not_equal(event->kind, LINK_REFUSED);
    if (event->kind == LINK_UP && event->callee) dialled = event->link;
    if (event->payload) assert_true(VECTOR_PUSH(&received, buffer_ref(event->payload)));
}

static void on_failure(void *context, const struct error *err)
{
    (void)context;
    fail_msg("%s", err->message);
}

static int start_both_ends(void **state)
{
    (void)state;
    struct error err;
    assert_true(parse_flags(&settings, COMMAND_TRAIN,
                            "--model resnet18 --data synthetic --image-size 224 --batch 256 --towers 1 "
                            "--steps 100 --threads 2 --silence-seconds 120",
                            &err));
    struct dataset *dataset = dataset_open(&settings.job, &err);
    plan = plan_create(&settings.job, dataset_describe(dataset), &err);
    process_prepare();
    listener = net_create(uv_default_loop(), &settings.cluster, &err);
    caller = net_create(uv_default_loop(), &settings.cluster, &err);
    assert_true(plan && listener && caller && net_listen(listener, &address, &err));
    feeder = feeder_server_create(
        &(struct feeder_server_config){listener, dataset, plan, &settings, on_failure, NULL}, &err);
    assert_non_null(feeder);
    net_serve(listener, WIRE__SERVICE__SERVICE_SHARD, (struct link_handler){on_event, NULL});
    net_route_dialled(caller, &address, (struct link_handler){on_event, NULL});
    return 0;
}

static void dial(Wire__Service service, struct link_load load)
{
    const struct outbox *out = net_outbox(caller);
    out->hang_up(out->context, address.identity);
    dialled = 0;
    out->dial(out->context, service, &address, load);
    while (!dialled) uv_run(uv_default_loop(), UV_RUN_ONCE);
}

static void wait_for_payloads(size_t count)
{
    while (received.count < count) uv_run(uv_default_loop(), UV_RUN_ONCE);
}

static void drop_payloads(void)
{
    while (received.count) buffer_unref(received.items[--received.count]);
}

static void fetch_batches(size_t count)
{
    for (size_t step = 1; step <= count; step++) {
        Wire__BatchKey key = batch_key_to_wire((struct batch_key){SPLIT_TRAIN, step, 0});
        outbox_send(net_outbox(caller), dialled, ENVELOPE(BATCH_REQUEST, batch_request, &key), NULL);
    }
    wait_for_payloads(count);
}

static bool lies_in_a_pool(const struct buffer *payload)
{
    FILE *maps = fopen("/proc/self/maps", "re");
    bool found = false;
    for (char line[512]; !found && fgets(line, sizeof line, maps);) {
        char *rest = NULL;
        uintptr_t start = strtoull(line, &rest, 16), end = strtoull(rest + 1, NULL, 16);
        found = strstr(line, "belfry-pools") && (uintptr_t)payload->data - start < end - start;
    }
    fclose(maps);
    return found;
}

static size_t resident_bytes(const char *kind)
{
    FILE *status = fopen("/proc/self/status", "re");
    size_t kibibytes = 0;
    for (char line[512]; fgets(line, sizeof line, status);)
        if (has_prefix(line, kind)) kibibytes = strtoull(line + strlen(kind), NULL, 10);
    fclose(status);
    return kibibytes << 10;
}

static void batches_are_made_in_shared_memory_which_is_used_again(void **state)
{
    (void)state;
    size_t batch_bytes = plan_batch_bytes(plan);
    dial(WIRE__SERVICE__SERVICE_FEEDER, (struct link_load){.to_caller = BATCHES * batch_bytes});
    size_t shared_before = 0;
    for (int round = 0; round < 2; round++) {
        fetch_batches(BATCHES);
        for (size_t i = 0; i < BATCHES; i++) assert_true(lies_in_a_pool(received.items[i]));
        assert_int_equal(net_traffic(listener).copied_bytes, 0);
        drop_payloads();
        if (round) assert_true(resident_bytes("RssShmem:") < shared_before + batch_bytes);
        shared_before = resident_bytes("RssShmem:");
    }
}

static void batches_that_overflow_a_pool_arrive_by_socket(void **state)
{
    (void)state;
    dial(WIRE__SERVICE__SERVICE_FEEDER, (struct link_load){.to_caller = 1});
    fetch_batches(1);
    fetch_batches(1);
    wait_for_payloads(2);
    assert_true(lies_in_a_pool(received.items[0]));
    assert_false(lies_in_a_pool(received.items[1]));
    for (size_t i = 0; i < 2; i++) assert_int_equal(received.items[i]->bytes, plan_batch_bytes(plan));
    /* The labels, then the pixels; what lies between them is padding. */
    const void *shared = received.items[0]->data, *sent = received.items[1]->data;
    assert_memory_equal(shared, sent, plan->tower_images * sizeof(int32_t));
    assert_int_equal(memcmp(batch_pixels(received.items[0]->data, plan->tower_images),
                            batch_pixels(received.items[1]->data, plan->tower_images),
                            view_bytes(plan->tower_images, plan->image_size)),
                     0);
    drop_payloads();
}

/* A gradient is unreadable until some thread tries, and the fault tells which. */
enum { GRADIENT_BYTES = (1 << 20) + 4 };
static uint8_t *gradient;
static atomic_int first_reader;

static void on_first_read(int number)
{
    (void)number;
    first_reader = gettid();
    mprotect(gradient, GRADIENT_BYTES, PROT_READ);
}

static void unmap_gradient(void *data)
{
    munmap(data, GRADIENT_BYTES);
}

static void push_gradient(void)
{
    gradient = mmap(NULL, GRADIENT_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (size_t i = 0; i < GRADIENT_BYTES; i++) gradient[i] = (uint8_t)(i % 251);
    mprotect(gradient, GRADIENT_BYTES, PROT_NONE);
    sigaction(SIGSEGV, &(struct sigaction){.sa_handler = on_first_read}, NULL);
    struct buffer *payload = buffer_wrap(gradient, GRADIENT_BYTES, unmap_gradient, gradient);
    Wire__Push push = WIRE__PUSH__INIT;
    outbox_send(net_outbox(caller), dialled, ENVELOPE(PUSH, push, &push), payload);
    buffer_unref(payload);
}

static void the_loops_thread_does_not_copy_a_gradient(void **state)
{
    (void)state;
    dial(WIRE__SERVICE__SERVICE_SHARD, (struct link_load){.to_callee = GRADIENT_BYTES});
    push_gradient();
    wait_for_payloads(1);
    assert_true(first_reader != 0 && first_reader != gettid());
    assert_int_equal(net_traffic(caller).copied_bytes, GRADIENT_BYTES);
    assert_true(lies_in_a_pool(received.items[0]));
    for (size_t i = 0; i < GRADIENT_BYTES; i++)
        assert_int_equal(((uint8_t *)received.items[0]->data)[i], i % 251);
    drop_payloads();
}

static void a_link_that_closes_during_a_copy_frees_both_buffers(void **state)
{
    (void)state;
    dial(WIRE__SERVICE__SERVICE_SHARD, (struct link_load){.to_callee = GRADIENT_BYTES});
    size_t live_before = buffer_live_bytes();
    push_gradient();
    net_outbox(caller)->hang_up(caller, address.identity);
    assert_true(buffer_live_bytes() > live_before);
    while (buffer_live_bytes() > live_before) uv_run(uv_default_loop(), UV_RUN_ONCE);
    assert_int_equal(received.count, 0);
}

static void a_recycled_buffer_keeps_its_pages_and_outlives_the_recycler(void **state)
{
    (void)state;
    enum { BYTES = 100 << 20 };
    struct recycler *recycler = recycler_create(BYTES);
    struct buffer *first = recycler_take(recycler), *second = recycler_take(recycler);
    assert_ptr_not_equal(first->data, second->data);
    assert_int_equal((uintptr_t)first->data % BUFFER_ALIGNMENT, 0);
    ((uint8_t *)first->data)[BYTES - 1] = 7;
    buffer_unref(first);
    struct buffer *again = recycler_take(recycler);
    recycler_destroy(recycler);
    assert_int_equal(((uint8_t *)again->data)[BYTES - 1], 7);
    buffer_unref(again);
    buffer_unref(second);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(batches_are_made_in_shared_memory_which_is_used_again),
        cmocka_unit_test(batches_that_overflow_a_pool_arrive_by_socket),
        cmocka_unit_test(the_loops_thread_does_not_copy_a_gradient),
        cmocka_unit_test(a_link_that_closes_during_a_copy_frees_both_buffers),
        cmocka_unit_test(a_recycled_buffer_keeps_its_pages_and_outlives_the_recycler),
    };
    alarm(600); /* A payload that never comes would otherwise be awaited for ever. */
    int failures = cmocka_run_group_tests(tests, start_both_ends, NULL);
    if (listener) process_exit(listener, failures != 0);
    return 1;
}
