/* client.c: the life of a `struct belfry` (state.h): opening it, its loop's thread, its outcome, closing it.
 */
#include <locale.h>
#include <stdlib.h>

#include "client/state.h"
#include "client/worker_role.h"
#include "common/signals.h"
#include "common/status_channel.h"
#include "common/util.h"

_Static_assert((int)BELFRY_FAILED == (int)ERROR_FAILED && (int)BELFRY_MISUSED == (int)ERROR_USAGE,
               "a status is an error's code");
_Static_assert((int)BELFRY_REPORT_SLOTS == (int)METRIC_SLOTS, "a report has the metrics' slots");

static void end(struct belfry *belfry, enum belfry_status status, const struct error *err)
{
    pthread_mutex_lock(&belfry->lock);
    bool first = !belfry->ended;
    if (first) {
        belfry->ended = true;
        belfry->status = status;
        if (err) belfry->error = *err;
    }
    pthread_cond_broadcast(&belfry->changed);
    pthread_mutex_unlock(&belfry->lock);
    if (first && belfry->hooks.on_end) belfry->hooks.on_end(belfry->driver.context);
}

static void on_failure(void *context, const struct error *failure)
{
    ((struct belfry *)context)->failure = *failure;
}

static void on_gone(void *context, enum member_end how)
{
    struct belfry *belfry = context;
    enum belfry_status status = how == MEMBER_DISMISSED ? BELFRY_DONE : BELFRY_LEFT;
    belfry->final_file = buffer_ref(member_final_file(belfry->member));
    end(belfry, how == MEMBER_FAILED ? (enum belfry_status)belfry->failure.code : status, &belfry->failure);
}

/* Closes every handle, after which the loop ends. */
static void take_apart(struct belfry *belfry)
{
    thread_pool_destroy(belfry->mailbox);
    if (belfry->member) member_finish_preparing(belfry->member);
    protocol_destroy(belfry->protocol);
    member_destroy(belfry->member);
    uv_close((uv_handle_t *)&belfry->wake, NULL);
}

static void on_wake(uv_async_t *wake)
{
    struct belfry *belfry = wake->data;
    pthread_mutex_lock(&belfry->lock);
    struct error reported = belfry->reported;
    bool closing = belfry->closing, for_job = belfry->reported_for_job;
    pthread_mutex_unlock(&belfry->lock);
    if (closing)
        take_apart(belfry);
    else if (reported.code && for_job)
        member_fail_job(belfry->member, &reported);
    else if (reported.code)
        member_fail(belfry->member, &reported);
    else if (atomic_load(&belfry->interrupted))
        member_leave(belfry->member);
}

static void *run_loop(void *context)
{
    struct belfry *belfry = context;
    uv_run(&belfry->loop, UV_RUN_DEFAULT);
    return NULL;
}

static bool start_thread(struct belfry *belfry, struct error *err)
{
    int failure = uv_loop_init(&belfry->loop);
    if (!failure && (failure = uv_async_init(&belfry->loop, &belfry->wake, on_wake)))
        uv_loop_close(&belfry->loop);
    if (failure)
        return error_fail(err, "cannot start an event loop: %s; close some files", uv_strerror(failure));
    belfry->wake.data = belfry;
    const struct member_role role = worker_role(belfry);
    belfry->mailbox = thread_pool_create(&belfry->loop, 0, err);
    if (belfry->mailbox)
        belfry->member = member_create(
            &belfry->loop, &belfry->settings, &role,
            (struct member_owner){.context = belfry, .on_failure = on_failure, .on_gone = on_gone}, err);
    if (belfry->member) {
        belfry->has_thread = true; /* Before the thread can read it. */
        sigset_t previous = signals_block();
        failure = pthread_create(&belfry->thread, NULL, run_loop, belfry);
        signals_restore(&previous);
        if (!failure) {
            pthread_setname_np(belfry->thread, "belfry-loop");
            return true;
        }
        belfry->has_thread = false;
        error_fail(err, "cannot start a thread: %s; raise the limit with ulimit -u", strerror(failure));
    }
    take_apart(belfry);
    run_loop(belfry);
    uv_loop_close(&belfry->loop);
    return false;
}

static bool read_options(struct belfry *belfry, int count, const char *const *options, struct error *err)
{
    /* The parser may reorder the list, though never the words. */
    char **words = (char **)calloc((size_t)MAX_OF(count, 0) + 1, sizeof *words);
    for (int i = 0; words && i < count; i++) words[i] = (char *)options[i];
    if (!words) *err = worker_out_of_memory;
    bool parsed = words && settings_parse(&belfry->settings, COMMAND_LIBRARY, count, words, err);
    free((void *)words);
    return parsed;
}

/* Options are read and written in the C locale, since the program's may have a decimal comma. */
static bool read_job(struct belfry *belfry, const struct belfry_model *model, int option_count,
                     const char *const *options, struct error *err)
{
    locale_t plain = newlocale(LC_ALL_MASK, "C", (locale_t)0);
    if (!plain) {
        *err = worker_out_of_memory;
        return false;
    }
    locale_t programs = uselocale(plain);
    bool read = read_options(belfry, option_count, options, err) &&
                (!model || (belfry->own_job = own_job_create(model, &belfry->settings, err)));
    uselocale(programs);
    freelocale(plain);
    return read;
}

struct belfry *client_create(const struct belfry_model *model, int option_count, const char *const *options)
{
    struct belfry *belfry = calloc(1, sizeof *belfry);
    if (!belfry) return NULL;
    status_channel_find();
    pthread_mutex_init(&belfry->lock, NULL);
    pthread_cond_init(&belfry->changed, NULL);
    struct error err;
    if (!read_job(belfry, model, option_count, options, &err))
        end(belfry, (enum belfry_status)err.code, &err);
    return belfry;
}

void client_start(struct belfry *belfry, const struct belfry_driver *driver, struct driver_hooks hooks)
{
    belfry->driver = *driver;
    belfry->hooks = hooks;
    struct error err = belfry->reported;
    if (!err.code && !(driver->prepare && driver->start))
        error_usage(&err, "the driver lacks `prepare` or `start`; give it both");
    if (!belfry->ended && (err.code || !start_thread(belfry, &err)))
        end(belfry, (enum belfry_status)err.code, &err);
}

struct belfry *belfry_open_driver(const struct belfry_driver *driver, const struct belfry_model *model,
                                  int option_count, const char *const *options)
{
    struct belfry *belfry = client_create(model, option_count, options);
    struct error err;
    if (belfry && model && model->skips_unused &&
        !error_usage(&err, "a driver's model cannot have skips_unused; drop it"))
        client_fail(belfry, &err);
    if (belfry) client_start(belfry, driver, (struct driver_hooks){0});
    return belfry;
}

const struct own_job *client_own_job(const struct belfry *belfry)
{
    return belfry->own_job;
}

void *client_own_driver(const struct belfry *belfry)
{
    return belfry && belfry->hooks.destroy ? belfry->driver.context : NULL;
}

static enum belfry_status wait_for_end(struct belfry *belfry)
{
    if (!belfry) return BELFRY_FAILED;
    pthread_mutex_lock(&belfry->lock);
    while (!belfry->ended) pthread_cond_wait(&belfry->changed, &belfry->lock);
    pthread_mutex_unlock(&belfry->lock);
    return belfry->status;
}

enum belfry_status belfry_wait(struct belfry *belfry)
{
    static const struct error no_driver = {
        ERROR_USAGE,
        "belfry_wait was called without a driver, so nothing would compute; call belfry_next_tower"};
    if (client_own_driver(belfry)) client_fail(belfry, &no_driver);
    return wait_for_end(belfry);
}

const char *belfry_error(struct belfry *belfry)
{
    if (!belfry) return worker_out_of_memory.message;
    pthread_mutex_lock(&belfry->lock);
    const struct error *err = belfry->ended ? &belfry->error : &belfry->reported;
    const char *message = err->code ? err->message : NULL;
    pthread_mutex_unlock(&belfry->lock);
    return message;
}

const void *belfry_final_file(struct belfry *belfry, size_t *bytes)
{
    *bytes = 0;
    if (!belfry) return NULL;
    pthread_mutex_lock(&belfry->lock);
    const struct buffer *file = belfry->ended ? belfry->final_file : NULL;
    pthread_mutex_unlock(&belfry->lock);
    if (file) *bytes = file->bytes;
    return file ? file->data : NULL;
}

enum belfry_status belfry_close(struct belfry *belfry)
{
    belfry_interrupt(belfry);
    enum belfry_status status = wait_for_end(belfry);
    if (!belfry) return status;
    if (belfry->has_thread) {
        /* Under the lock, so that the loop cannot see the flag and close the handle before it is woken. */
        pthread_mutex_lock(&belfry->lock);
        belfry->closing = true;
        uv_async_send(&belfry->wake);
        pthread_mutex_unlock(&belfry->lock);
        pthread_join(belfry->thread, NULL);
        uv_loop_close(&belfry->loop);
    }
    if (belfry->hooks.destroy) belfry->hooks.destroy(belfry->driver.context);
    own_job_destroy(belfry->own_job);
    buffer_unref(belfry->final_file);
    free(belfry->chunks);
    free((void *)belfry->weights);
    pthread_cond_destroy(&belfry->changed);
    pthread_mutex_destroy(&belfry->lock);
    free(belfry);
    return status;
}
