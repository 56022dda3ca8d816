#include "ps/chief/chief.h"

#include <stdlib.h>
#include <unistd.h>

#include "common/log.h"
#include "common/net/endpoint.h"
#include "common/net/trace.h"
#include "common/process.h"
#include "common/status_channel.h"
#include "common/util.h"
#include "ps/chief/state.h"
#include "ps/optimizer/learning_rate.h"
#include "ps/run/file_names.h"
#include "ps/run/schedule.h"

enum { LAST_ANSWER_MS = 200, LOAD_PATIENCE_SECONDS = 60 };

static const struct settled_job *settle_job(void *context, const struct dataset_info *data, struct error *err)
{
    struct chief *chief = context;
    chief->settled =
        run_folder_settle(chief->disk.folder, chief->is_heir ? &chief->bequest.settled : NULL, data, err);
    if (!chief->settled) return NULL;
    advice_log_on_average(&chief->settings->job.training, &chief->settled->job.training.optimizer,
                          chief->settled->layout->total_steps);
    chief->first_weights =
        (struct first_weights){.layout = chief->settled->layout, .out = net_outbox(chief->net)};
    chief->display = display_create(chief->settled, &chief->settings->run);
    if (!chief->display) error_fail(err, "no memory to start; free some memory");
    return chief->display ? chief->settled : NULL;
}

static double learning_rate(void *context, uint64_t step)
{
    const struct chief *chief = context;
    struct change change = changes_at(&chief->changes, step);
    return change.scale * (change.rate >= 0 ? change.rate
                                            : rate_at_step(&chief->settled->job.training.schedule,
                                                           chief->settled->layout, step));
}

/* Starting without a copy that is known to exist would throw its steps away. */
static void load_after_fetching_copies(void *context)
{
    struct chief *chief = context;
    if (chief->closing) return;
    if (chief->copies.failure.code)
        coordinator_fail(chief->coordinator, &chief->copies.failure, monotonic_seconds());
    else if (chief->copies.interrupted || !newer_folder_is_settled(&chief->newer_folder))
        coordinator_on_loaded(chief->coordinator, NULL, monotonic_seconds());
    else
        chief_submit(chief, (struct disk_work){.action = DISK_LOAD});
}

/* The disk's thread does the reading, and on_loaded gets the snapshot. The first load begins by fetching any
 * newer copy of a checkpoint that another server keeps. */
static void begin_load(void *context)
{
    struct chief *chief = context;
    if (chief->recovered)
        chief_submit(chief, (struct disk_work){.action = DISK_LOAD});
    else
        copies_recover(&chief->copies, chief->settled, load_after_fetching_copies);
}

static void begin_adoption(void *context, const struct inherited_run *run)
{
    struct chief *chief = context;
    struct disk_work work = {.action = DISK_ADOPT,
                             .text = strdup(run->notes),
                             .run = *run,
                             .records = calloc(run->record_count + 1, sizeof *run->records)};
    if (!work.text || !work.records) chief_abandon_for_memory(chief);
    for (size_t i = 0; i < run->record_count; i++) work.records[i] = run->records[i];
    heirs_on_adopting(&chief->heirs, run->notes);
    work.run.notes = work.text;
    work.run.records = work.records;
    chief_submit(chief, work);
}

static void begin_read(void *context, struct snapshot *window)
{
    struct chief *chief = context;
    if (window->from_worker)
        first_weights_fetch(&chief->first_weights, window);
    else
        chief_submit(chief, (struct disk_work){.action = DISK_READ, .snapshot = window});
}

static void begin_save(void *context, struct snapshot *snapshot, bool last)
{
    struct chief *chief = context;
    if (snapshot->held.first == 0) chief->saving_since = monotonic_seconds();
    chief_submit(chief, (struct disk_work){.action = DISK_SAVE,
                                           .snapshot = snapshot,
                                           .last = last,
                                           .unfinished = !snapshot_has_last_chunk(snapshot),
                                           .step = snapshot->progress.step});
}

static void on_exit_due(void *context, enum job_end outcome, int failure_status)
{
    struct chief *chief = context;
    const struct heir *finished_on = &chief->newer_folder.finished_on;
    chief->ended_as = (const char *[]){"done", "stopped", "failed"}[outcome];
    chief->exit_status =
        outcome == JOB_STOPPED && chief->stop_signal ? 128 + chief->stop_signal : failure_status;
    reports_on_exit(chief);
    if (finished_on->folder_id)
        log_info("this job has already finished under %s, and its model is %s/" MODEL_FILE, finished_on->name,
                 finished_on->place);
    else if (outcome == JOB_STOPPED && chief->stop_cause.code)
        chief->exit_status = log_failure(&chief->stop_cause);
    else
        reports_say_outcome(chief, outcome);
    if (outcome == JOB_DONE && (chief->saved_model || chief->was_finished)) reports_ask_for_page(chief);
    commands_on_exit(chief, outcome);
    heirs_on_exit(&chief->heirs, outcome == JOB_DONE && !finished_on->folder_id);
    chief_submit(chief, (struct disk_work){.action = DISK_CLOSE});
    chief->closing = true;
}

static void on_first_load(struct chief *chief, const struct disk_work *load)
{
    const struct progress *progress = &load->snapshot->progress;
    display_job(chief->display, chief->run_path);
    if (progress->step && !schedule_finished(chief->settled->layout, progress))
        log_info("resuming after step %llu", (unsigned long long)progress->step);
    else if (progress->step && chief->settled->job.brought)
        log_info("this run has already finished, so nothing is trained; overwrite it to start again");
    if (chief->changes.list.count)
        log_info("the rate follows what `belfry set` has left in %s/" CHANGES_FILE, chief->run_path);
    if (chief->settings->run.overwrite) status_channel_send(STATUS_OVERWRITE_APPLIED, "");
    if (load->discarded)
        log_info("--overwrite: starting afresh");
    else if (chief->settings->run.overwrite)
        log_info("--overwrite: %s holds this very job, unfinished, so it goes on; to start it again, delete "
                 "that folder%s",
                 chief->run_path, chief->copies.mirrors.count ? " and each further server's --dir" : "");
    copies_begin_run(&chief->copies, load->discarded);
    chief->loaded = true;
}

/* A passing fault of the disk during a rollback is no reason to end a job that has been running. */
static bool may_load_again(struct chief *chief, const struct disk_work *work, double now)
{
    if (work->succeeded || !chief->loaded || work->error.code != ERROR_FAILED) return false;
    if (chief->load_failing_since == 0) {
        chief->load_failing_since = now;
        log_warning("%s. The chief keeps trying for %d s", work->error.message, LOAD_PATIENCE_SECONDS);
    }
    return now - chief->load_failing_since < LOAD_PATIENCE_SECONDS;
}

static void take_run(struct chief *chief, const struct disk_work *work, const struct progress *progress,
                     uint64_t saved_step)
{
    chief->saved_step = chief->copies.saved_step = saved_step;
    chief->loaded_best_step = progress->best_step;
    chief->copies.history = work->history;
    chief->copies.finished = schedule_finished(chief->settled->layout, progress);
    chief->was_finished = chief->was_finished && chief->copies.finished;
    heirs_on_run_taken(&chief->heirs, work->action == DISK_ADOPT);
    heirs_set_notes(&chief->heirs, work->notes);
    chief->log_mender.has_gap = work->log_has_gap && !chief->was_finished;
    if (chief->settings->cluster.replicas > 1)
        log_sender_begin(&chief->log_sender, progress_position(progress));
}

static void on_loaded(struct chief *chief, struct disk_work *work, double now)
{
    if (may_load_again(chief, work, now)) {
        coordinator_on_loaded(chief->coordinator, NULL, now);
        return;
    }
    if (!work->succeeded ||
        (!chief_has_begun(chief) && !changes_parse(&chief->changes, work->text, &work->error))) {
        if (work->succeeded) snapshot_destroy(work->snapshot);
        coordinator_fail(chief->coordinator, &work->error, now);
        return;
    }
    chief->recovered = true;
    take_run(chief, work, &work->snapshot->progress, work->snapshot->progress.step);
    if (!chief->loaded) on_first_load(chief, work);
    coordinator_on_loaded(chief->coordinator, work->snapshot, now);
    reports_on_loaded(chief);
}

static void on_adopted(struct chief *chief, struct disk_work *work, double now)
{
    if (!work->succeeded ||
        (!work->adopted.is_behind && !changes_parse(&chief->changes, work->text, &work->error))) {
        /* Its members are not told, since another chief can still go on from what they hold. */
        chief_abandon(chief, &work->error);
    }
    if (!work->adopted.is_behind) {
        take_run(chief, work, &work->run.progress, work->adopted.saved_step);
        if (newer_folder_on_adopted(&chief->newer_folder)) return;
        if (!chief->loaded) {
            display_job(chief->display, chief->run_path);
            if (chief->settings->run.overwrite) status_channel_send(STATUS_OVERWRITE_APPLIED, "");
            copies_begin_run(&chief->copies, false);
        }
        chief->loaded = true;
        log_info("going on after step %llu, from what the servers hold",
                 (unsigned long long)work->run.progress.step);
        unsigned long long first_missing = position_step(work->adopted.logged) + 1;
        unsigned long long last_missing = position_step(work->run.records_follow);
        if (first_missing <= last_missing)
            log_warning("steps %llu to %llu are missing in %s/" METRICS_FILE
                        ", until a server joins whose folder has them",
                        first_missing, last_missing, chief->run_path);
    }
    coordinator_on_adopted(chief->coordinator, work->adopted.is_behind, now);
    reports_on_loaded(chief);
}

static void on_read(struct chief *chief, const struct disk_work *work, double now)
{
    struct snapshot *window = work->snapshot;
    if (work->succeeded && snapshot_has_last_chunk(window)) chief->load_failing_since = 0;
    if (!work->succeeded && window->from_worker && work->error.code == ERROR_USAGE)
        first_weights_reject(&chief->first_weights);
    else if (!work->succeeded && !may_load_again(chief, work, now))
        coordinator_fail(chief->coordinator, &work->error, now);
    coordinator_on_read(chief->coordinator, window, work->succeeded, now);
}

/* The checkpoint is on disk, and copies_spread has finished offering it to the other servers. */
static void on_spread(void *context)
{
    struct chief *chief = context;
    chief->awaits_log = log_mender_is_busy(&chief->log_mender) && !chief->log_mender.is_failing;
    if (chief->closing || chief->awaits_log) return;
    double now = monotonic_seconds();
    trace_mark(net_trace(chief->net), chief->saved_step, "checkpoints", "checkpoint",
               (int64_t)chief->saved_step, chief->saving_since, now);
    coordinator_on_saved(chief->coordinator, NULL, now);
}

static void on_saved(struct chief *chief, const struct disk_work *work, double now)
{
    if (!work->succeeded) {
        coordinator_on_saved(chief->coordinator, &work->error, now);
        return;
    }
    coordinator_on_written(chief->coordinator, now);
    if (work->unfinished) return;
    chief->saved_step = chief->copies.saved_step = work->step;
    chief->saved_time = unix_seconds();
    chief->saved_model |= work->last;
    copies_spread(&chief->copies, chief->saved_step, on_spread);
}

static void exit_now(uv_timer_t *timer)
{
    struct chief *chief = timer->data;
    process_exit(chief->net, chief->exit_status);
}

static void on_inherited(struct chief *chief, struct disk_work *work);

static void on_disk_done(void *context, struct disk_work *work)
{
    struct chief *chief = context;
    double now = monotonic_seconds();
    if (work->action == DISK_CLOSE)
        uv_timer_start(&chief->tick, exit_now, chief->stopper ? LAST_ANSWER_MS : 0, 0);
    if (work->action == DISK_RESIGN && !work->succeeded) log_warning("%s", work->error.message);
    if (work->action == DISK_RESIGN) chief->owner.on_closed(chief->owner.context);
    /* The members are not told: they belong to the successor now. */
    if (work->claim_lost && !chief->closing) chief->owner.on_claim_lost(chief->owner.context);
    if (chief->closing) {
        if (work->action == DISK_READ || (work->action == DISK_LOAD && work->succeeded))
            snapshot_destroy(work->snapshot);
        return;
    }
    if (work->claim_lost) chief_abandon(chief, &work->error);
    switch (work->action) {
    case DISK_INHERIT: on_inherited(chief, work); break;
    case DISK_ADOPT: on_adopted(chief, work, now); break;
    case DISK_LOAD: on_loaded(chief, work, now); break;
    case DISK_READ: on_read(chief, work, now); break;
    case DISK_SAVE: on_saved(chief, work, now); break;
    case DISK_WRITE_LINEAGE: heirs_on_written(&chief->heirs, work); break;
    case DISK_WRITE_CHANGES: commands_on_changes_written(chief, work); break;
    default: reports_on_written(chief, work, now);
    }
}

/* The coordinator gets every event that is not for another file of this folder. In a program's job,
 * first_weights.c sees them too, and it alone gets the FirstWeights messages. */
void chief_on_member(struct chief *chief, const struct link_event *event)
{
    if (chief->closing) return;
    heirs_on_link(&chief->heirs, event);
    if (newer_folder_on_link(&chief->newer_folder, event) || log_mender_on_link(&chief->log_mender, event) ||
        log_sender_on_link(&chief->log_sender, event) || copies_on_link(&chief->copies, event) ||
        reports_on_link(chief, event) || final_file_on_link(chief, event))
        return;
    if (!chief->loaded) newer_folder_advance(&chief->newer_folder);
    if (!event_is(event, WIRE__ENVELOPE__BODY_FIRST_WEIGHTS) || !chief->settled || chief->task->first_weights)
        coordinator_on_link(chief->coordinator, event, monotonic_seconds());
    commands_advance(chief);
    if (!chief->settled || chief->task->first_weights) return;
    struct snapshot *window = first_weights_on_link(&chief->first_weights, event);
    if (window) chief_submit(chief, (struct disk_work){.action = DISK_READ, .snapshot = window});
}

static void on_tick(uv_timer_t *timer)
{
    struct chief *chief = timer->data;
    if (chief->closing) return;
    reports_on_tick(chief, monotonic_seconds());
    copies_on_tick(&chief->copies);
    log_mender_on_tick(&chief->log_mender);
    chief->log_sender.is_held = log_mender_is_busy(&chief->log_mender);
    log_sender_on_tick(&chief->log_sender);
    if (chief->awaits_log) on_spread(chief);
    if (chief->closing) return;
    heirs_on_tick(&chief->heirs);
    newer_folder_advance(&chief->newer_folder);
    commands_advance(chief);
    first_weights_on_tick(&chief->first_weights, monotonic_seconds());
    coordinator_on_tick(chief->coordinator, monotonic_seconds());
}

void chief_on_other_chief(struct chief *chief, const struct address *address)
{
    newer_folder_on_other_chief(&chief->newer_folder, address);
}

void chief_on_signal(struct chief *chief, int number)
{
    if (chief->stop_signal == SIGINT && number == SIGINT) {
        display_destroy(chief->display);
        process_exit(chief->net, 128 + number);
    }
    if (chief->stop_signal || chief->closing) return;
    chief->stop_signal = number;
    coordinator_stop(chief->coordinator, STOP_ALONE, monotonic_seconds());
}

static double read_clock(void *context)
{
    (void)context;
    return monotonic_seconds();
}

static void on_log_copied(void *context, link_id link, bool has_log, uint64_t position)
{
    struct chief *chief = context;
    if (chief->closing) return;
    if (has_log)
        heirs_on_log_copied(&chief->heirs, link, log_sender_is_shared_with(&chief->log_sender, link),
                            position);
    else
        coordinator_on_log_copied(chief->coordinator, link, false, position, monotonic_seconds());
}

static void on_log_mended(void *context)
{
    struct log_sender *sender = &((struct chief *)context)->log_sender;
    if (sender->is_open) log_sender_begin(sender, sender->position);
}

/* Once the folder is open. */
static bool start(struct chief *chief, struct error *err)
{
    const struct joined_job *joined = member_job(chief->member);
    copy_text(chief->run_path, sizeof chief->run_path, run_folder_path(chief->disk.folder));
    const struct copies_disk disk = disk_for_copies(&chief->disk);
    copies_init(&chief->copies,
                &(struct copies_config){chief->settings, net_outbox(chief->net), disk, chief, read_clock});
    chief->log_sender = (struct log_sender){
        .out = net_outbox(chief->net), .disk = disk.files, .context = chief, .on_copied = on_log_copied};
    chief->log_mender = (struct log_mender){.out = net_outbox(chief->net),
                                            .thread = chief->disk.thread,
                                            .folder = chief->disk.folder,
                                            .context = chief,
                                            .on_mended = on_log_mended};
    chief->command = heirs_digest_command(chief->settings);
    chief->own_bequest = bequest_format(chief->settings, chief->disk.folder);
    struct coordinator_config config = {
        .settings = chief->settings,
        .identity = chief->address.identity,
        .finished = run_folder_finished(chief->disk.folder),
        .io = {.out = net_outbox(chief->net),
               .context = chief,
               .settle = settle_job,
               .learning_rate = learning_rate,
               .load = begin_load,
               .adopt = begin_adoption,
               .read = begin_read,
               .save = begin_save,
               .log_step = reports_on_step,
               .log_eval = reports_on_eval,
               .stop_failed = commands_on_stop_failed,
               .exit = on_exit_due},
        .engines = chief->is_heir ? joined->engines : run_folder_engines(chief->disk.folder),
        .data_fingerprint = run_folder_data_fingerprint(chief->disk.folder),
        .briefing = run_folder_briefing(chief->disk.folder),
        .host_name = chief->host_name,
        .window_bytes = STATE_WINDOW_BYTES,
        .seed = net_random(),
        .bequest = chief->settings->cluster.replicas > 1 ? chief->own_bequest : NULL,
        .known_data = chief->is_heir ? joined->dataset : NULL,
        .former_chief = chief->former_chief,
    };
    chief->was_finished = config.finished;
    net_host_name(chief->net, chief->host_name);
    chief->status_due_at = monotonic_seconds();
    chief->coordinator = coordinator_create(&config, monotonic_seconds());
    chief->timeline = timeline_create();
    if (!chief->coordinator || !chief->timeline || !chief->own_bequest)
        return error_fail(err, "no memory to start; free some memory");

    char shown[ADDRESS_TEXT_BYTES];
    address_format(&chief->address, shown, sizeof shown);
    log_info("listening on %s", shown);
    uv_timer_start(&chief->tick, on_tick, 0, (uint64_t)(NET_TICK_SECONDS * 1000));
    return true;
}

static struct chief *allocate(const struct settings *given, struct member *member, struct chief_owner owner,
                              struct error *err)
{
    struct chief *chief = calloc(1, sizeof *chief);
    struct settings *settings = malloc(sizeof *settings);
    if (!chief || !settings) error_fail(err, "no memory to start; free some memory");
    struct thread_pool *thread = chief && settings ? thread_pool_create(uv_default_loop(), 1, err) : NULL;
    if (!thread) {
        free(chief);
        free(settings);
        return NULL;
    }
    *settings = *given;
    chief->settings = settings;
    chief->owner = owner;
    chief->member = member;
    chief->net = member_net(member);
    chief->address = *member_listening(member);
    chief->disk = (struct disk){
        .settings = settings, .thread = thread, .done = on_disk_done, .context = chief, .board.file = -1};
    chief->heirs.chief = chief->newer_folder.chief = chief;
    uv_timer_init(uv_default_loop(), &chief->tick);
    chief->tick.data = chief;
    return chief;
}

struct chief *chief_open(const struct settings *given, const struct task *builtin, struct member *member,
                         struct chief_owner owner, struct error *err)
{
    const double *traced = given->watch.trace_steps;
    if (traced[0] > traced[1]) {
        error_usage(err, "--trace-steps ends before it begins; give the first step, then the last");
        return NULL;
    }
    struct chief *chief = allocate(given, member, owner, err);
    if (!chief) return NULL;
    chief->task = task_of(&given->job, builtin);
    chief->disk.folder = run_folder_open(chief->settings, chief->task, err);
    if (chief->disk.folder && lineage_read(&chief->heirs.own, run_folder_path(chief->disk.folder), err) &&
        start(chief, err))
        return chief;
    chief_destroy(chief);
    return NULL;
}

static void on_inherited(struct chief *chief, struct disk_work *work)
{
    if (work->job_was_ended) {
        log_info("the last chief has ended the job in %s, so this server ends too",
                 run_folder_path(chief->disk.folder));
        chief_submit(chief, (struct disk_work){.action = DISK_CLOSE});
        chief->closing = true;
        return;
    }
    chief->heirs.own = work->lineage;
    work->lineage = (struct lineage){0};
    if (work->succeeded && !start(chief, &work->error)) chief_abandon(chief, &work->error);
    chief->owner.on_opened(chief->owner.context, work->succeeded ? NULL : &work->error);
}

struct chief *chief_inherit(const struct settings *given, const struct task *builtin, struct member *member,
                            const struct address *former_chief, struct chief_owner owner, struct error *err)
{
    struct chief *chief = allocate(given, member, owner, err);
    if (!chief) return NULL;
    if (!bequest_take(&chief->bequest, chief->settings, member_job(member), member_bequest(member), err)) {
        chief_destroy(chief);
        return NULL;
    }
    chief->is_heir = true;
    chief->former_chief = *former_chief;
    chief->task = chief->disk.task = task_of(&chief->settings->job, builtin);
    chief->disk.bequest = &chief->bequest;
    chief_submit(chief, (struct disk_work){.action = DISK_INHERIT});
    return chief;
}

bool chief_resign(struct chief *chief)
{
    if (chief->closing || coordinator_is_ending(chief->coordinator)) return false;
    display_destroy(chief->display);
    chief->display = NULL;
    chief_submit(chief, (struct disk_work){.action = DISK_RESIGN});
    chief->closing = true;
    return true;
}

static void free_chief(uv_handle_t *tick)
{
    struct chief *chief = tick->data;
    free(chief->settings);
    free(chief);
}

void chief_destroy(struct chief *chief)
{
    if (!chief) return;
    chief->closing = true;
    thread_pool_destroy(chief->disk.thread);
    coordinator_destroy(chief->coordinator);
    first_weights_free(&chief->first_weights);
    log_sender_free(&chief->log_sender);
    log_mender_free(&chief->log_mender);
    heirs_free(&chief->heirs);
    newer_folder_free(&chief->newer_folder);
    if (chief->copies.config.out) copies_free(&chief->copies);
    run_folder_close(chief->disk.folder);
    if (chief->disk.board.file >= 0) close(chief->disk.board.file);
    timeline_destroy(chief->timeline);
    settled_job_destroy(chief->settled);
    bequest_free(&chief->bequest);
    free(chief->own_bequest);
    free(chief->changes.list.items);
    free(chief->disk.status);
    uv_close((uv_handle_t *)&chief->tick, free_chief);
}

const struct job *chief_job(const struct chief *chief)
{
    return &chief->settings->job;
}

const char *chief_folder(const struct chief *chief)
{
    return chief->run_path;
}

bool chief_is_ready(const struct chief *chief)
{
    return !chief->closing;
}

uint64_t chief_heir(const struct chief *chief)
{
    return coordinator_heir(chief->coordinator);
}

void chief_view_office(const struct chief *chief, struct office_view *view)
{
    coordinator_view_office(chief->coordinator, view);
}
