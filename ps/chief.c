#include "ps/chief.h"

#include <stdio.h>

#include "common/log.h"
#include "common/net/endpoint.h"
#include "common/util.h"
#include "ps/coordinator/coordinator.h"
#include "ps/copies/copies.h"
#include "ps/disk.h"
#include "ps/display.h"
#include "ps/schedule.h"
#include "ps/shard/service.h"

#define CLAIM_CHECK_SECONDS 1.0

struct chief {
    const struct settings *settings;
    struct net *net;
    struct coordinator *coordinator;
    struct plan *plan;
    struct display *display;
    struct disk disk;
    struct copies copies;
    char run_path[OPTION_TEXT_BYTES];
    uv_timer_t tick;
    uv_signal_t signals[2];
    double next_claim_check; /* Negative while one is under way. */
    bool introduced, saved_model, log_failing, closing;
    uint64_t saved_step;
    int stop_signal, exit_status;
};

static double unix_seconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return (double)now.tv_sec + (double)now.tv_nsec * 1e-9;
}

static _Noreturn void abandon(struct chief *chief, const struct error *err)
{
    display_destroy(chief->display);
    net_exit(chief->net, log_failure(err));
}

static void submit(struct chief *chief, struct disk_work work)
{
    work.plan = chief->plan;
    if (chief->closing || disk_submit(&chief->disk, &work)) return;
    struct error err;
    error_fail(&err, "the chief has run out of memory; free some and run the same command again");
    abandon(chief, &err);
}

static const struct plan *make_plan(void *context, const struct data_facts *facts, struct error *err)
{
    struct chief *chief = context;
    chief->plan = plan_create(&chief->settings->job, facts, err);
    if (!chief->plan) return NULL;
    chief->display = display_create(chief->plan, &chief->settings->run);
    if (!chief->display) error_fail(err, "no memory to start; free some memory");
    return chief->display ? chief->plan : NULL;
}

static void load_from_folder(void *chief)
{
    submit(chief, (struct disk_work){.action = DISK_LOAD});
}

static void load(void *context)
{
    struct chief *chief = context;
    if (chief->introduced || chief->settings->run.overwrite)
        load_from_folder(chief);
    else
        copies_recover(&chief->copies, load_from_folder);
}

static void save(void *chief, struct snapshot *snapshot, bool last)
{
    submit(chief, (struct disk_work){.action = DISK_SAVE,
                                     .snapshot = snapshot,
                                     .last = last,
                                     .record.step = snapshot->progress.step});
}

static void log_step(void *context, const struct step_record *record)
{
    struct chief *chief = context;
    struct disk_work work = {.action = DISK_LOG_STEP, .record = *record};
    work.record.time = unix_seconds();
    submit(chief, work);
    display_step(chief->display, &work.record);
}

static void log_eval(void *context, uint64_t step, const struct eval_counts *counts)
{
    struct chief *chief = context;
    submit(chief, (struct disk_work){.action = DISK_LOG_EVAL,
                                     .record = {.step = step, .time = unix_seconds()},
                                     .counts = *counts});
    display_eval(chief->display, step, counts);
}

static void on_exit_due(void *context, enum outcome outcome, int failure_status)
{
    struct chief *chief = context;
    display_destroy(chief->display);
    chief->display = NULL;
    if (outcome == OUTCOME_DONE && !chief->saved_model) {
        log_info("this job has already finished, and its model is %s/model.safetensors; --overwrite starts "
                 "it again",
                 chief->run_path);
    } else if (outcome == OUTCOME_DONE) {
        log_info("done: the model is %s/model.safetensors", chief->run_path);
    } else if (outcome == OUTCOME_STOPPED) {
        if (chief->introduced)
            log_info("stopped; the same command goes on from step %llu",
                     (unsigned long long)chief->saved_step);
        chief->exit_status = 128 + chief->stop_signal;
    } else {
        chief->exit_status = failure_status;
    }
    submit(chief, (struct disk_work){.action = DISK_CLOSE});
    chief->closing = true;
}

static void on_loaded(struct chief *chief, struct disk_work *work, double now)
{
    if (!work->succeeded) {
        coordinator_fail(chief->coordinator, &work->error, now);
        return;
    }
    chief->saved_step = work->snapshot->progress.step;
    if (!chief->introduced) {
        display_job(chief->display, chief->run_path);
        if (chief->saved_step && !schedule_finished(chief->plan, &work->snapshot->progress))
            log_info("resuming after step %llu", (unsigned long long)chief->saved_step);
    }
    chief->introduced = true;
    coordinator_on_loaded(chief->coordinator, work->snapshot, net_random(), now);
}

static void on_spread(void *context)
{
    coordinator_on_saved(((struct chief *)context)->coordinator, NULL, monotonic_seconds());
}

static void on_disk_done(void *context, struct disk_work *work)
{
    struct chief *chief = context;
    double now = monotonic_seconds();
    if (work->action == DISK_CLOSE) net_exit(chief->net, chief->exit_status);
    if (chief->closing) return;
    if (work->claim_lost) {
        /* The members are not told: they belong to the successor now. */
        error_fail(&work->error, "another chief has taken over %s, so this one stops", chief->run_path);
        abandon(chief, &work->error);
    }
    if (work->action == DISK_LOAD) {
        on_loaded(chief, work, now);
    } else if (work->action == DISK_SAVE && work->succeeded) {
        chief->saved_step = work->record.step;
        chief->saved_model |= work->last;
        copies_spread(&chief->copies, chief->saved_step, on_spread);
    } else if (work->action == DISK_SAVE) {
        coordinator_on_saved(chief->coordinator, &work->error, now);
    } else if (work->action == DISK_CHECK_CLAIM) {
        chief->next_claim_check = now + CLAIM_CHECK_SECONDS;
    } else {
        if (!work->succeeded && !chief->log_failing) log_warning("%s. Training goes on", work->error.message);
        chief->log_failing = !work->succeeded;
    }
}

static void on_link(void *context, const struct link_event *event)
{
    struct chief *chief = context;
    if (!chief->closing && !copies_on_link(&chief->copies, event))
        coordinator_on_link(chief->coordinator, event, monotonic_seconds());
}

static void on_tick(uv_timer_t *timer)
{
    struct chief *chief = timer->data;
    double now = monotonic_seconds();
    if (chief->closing) return;
    if (chief->next_claim_check >= 0 && now >= chief->next_claim_check) {
        chief->next_claim_check = -1;
        submit(chief, (struct disk_work){.action = DISK_CHECK_CLAIM});
    }
    copies_on_tick(&chief->copies);
    coordinator_on_tick(chief->coordinator, now);
}

static void on_signal(uv_signal_t *handle, int number)
{
    struct chief *chief = handle->data;
    /* A second Ctrl-C means now. A second SIGTERM is only a scheduler that signals a group and its leader. */
    if (chief->stop_signal == SIGINT && number == SIGINT) {
        display_destroy(chief->display);
        net_exit(chief->net, 128 + number);
    }
    if (chief->stop_signal || chief->closing) return;
    chief->stop_signal = number;
    coordinator_stop(chief->coordinator, monotonic_seconds());
}

static bool open_folder(struct chief *chief, struct error *err)
{
    chief->disk = (struct disk){
        .folder = run_folder_open(chief->settings, err), .done = on_disk_done, .context = chief};
    if (!chief->disk.folder) return false;
    copy_text(chief->run_path, sizeof chief->run_path, run_folder_path(chief->disk.folder));
    chief->disk.thread = task_pool_create(uv_default_loop(), 1, err);
    copies_init(&chief->copies, &chief->disk, chief->run_path, net_outbox(chief->net), chief);
    return chief->disk.thread != NULL;
}

static bool start(struct chief *chief, struct error *err)
{
    struct address address = {.port = DEFAULT_CHIEF_PORT};
    strcpy(address.host, net_may_leave_host(chief->net) ? "0.0.0.0" : "127.0.0.1");
    if (!address_parse(&address, chief->settings->cluster.listen, "listen", err) ||
        !net_listen(chief->net, &address, err) || !open_folder(chief, err))
        return false;

    struct coordinator_config config = {
        .settings = chief->settings,
        .identity = address.identity,
        .finished = run_folder_finished(chief->disk.folder),
        .io = {net_outbox(chief->net), chief, make_plan, load, save, log_step, log_eval, on_exit_due},
    };
    char shown[MAX_HOST_BYTES + 16];
    address_format(&address, shown, sizeof shown);
    log_info("listening on %s", shown);
    chief->coordinator = coordinator_create(&config, monotonic_seconds());
    if (!chief->coordinator) return error_fail(err, "no memory to start; free some memory");
    net_serve(chief->net, WIRE__SERVICE__SERVICE_COORDINATOR, (struct link_handler){on_link, chief});
    uv_timer_init(uv_default_loop(), &chief->tick);
    chief->tick.data = chief;
    uv_timer_start(&chief->tick, on_tick, 0, (uint64_t)(NET_TICK_SECONDS * 1000));
    return shard_service_start_inside(chief->settings, chief->net, &address, err);
}

int chief_main(const struct settings *settings)
{
    struct error err;
    struct chief chief = {.settings = settings,
                          .net = net_create(uv_default_loop(), &settings->cluster, &err)};
    if (!chief.net) return log_failure(&err);
    watch_stop_signals(chief.signals, on_signal, &chief);
    if (!start(&chief, &err)) abandon(&chief, &err);
    return uv_run(uv_default_loop(), UV_RUN_DEFAULT);
}
