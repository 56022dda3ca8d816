/* state.h: the chief's state, shared by chief.c and its parts. chief.c hands each event to the parts that it
 * concerns. They never call chief.c; what they all need is in state.c. */
#pragma once
#include "ps/chief/chief.h"
#include "ps/chief/copies.h"
#include "ps/chief/disk.h"
#include "ps/chief/first_weights.h"
#include "ps/chief/log_mender.h"
#include "ps/chief/log_sender.h"
#include "ps/chief/newer_folder.h"
#include "ps/report/advice.h"
#include "ps/report/display.h"
#include "ps/report/timeline.h"
#include "ps/run/changes.h"

struct chief {
    struct settings *settings; /* Its own, since the run folder may change their defaults. */
    struct chief_owner owner;
    struct member *member;
    struct net *net;
    struct address address;
    struct coordinator *coordinator;
    const struct task *task;
    struct settled_job *settled; /* NULL until the coordinator has had the job settled. */
    struct first_weights first_weights;
    struct disk disk;
    struct copies copies;
    struct log_sender log_sender;
    struct log_mender log_mender;
    struct heirs heirs;
    struct newer_folder newer_folder;
    uint64_t command; /* As in struct lineage. */
    char run_path[OPTION_TEXT_BYTES], host_name[MAX_HOST_BYTES];
    uv_timer_t tick;

    char *own_bequest;
    /* An heir's. */
    bool is_heir;
    struct bequest bequest;
    struct address former_chief;

    bool loaded;    /* Or adopted. */
    bool recovered; /* It has looked for a newer checkpoint among the servers' copies. */
    bool saved_model, closing;
    bool was_finished;    /* What it loaded was the end of the job, so it has nothing to add to the folder. */
    const char *ended_as; /* For the status; NULL while it runs. */
    double load_failing_since; /* 0 unless a rollback waits for the disk. */
    int stop_signal, exit_status;
    struct error stop_cause; /* If set, it stops as after a signal, and then fails with this. */
    bool awaits_log;         /* A checkpoint has been spread, and counts as saved once the log is mended. */

    uint32_t final_reads; /* Blocks that final_file.c is reading. */

    struct changes changes;
    link_id setter, stopper; /* Callers that await an answer. */
    bool setting;
    double setting_due_at; /* 0 unless the change waits for the servers to confirm it. */

    /* What has been reported, and is still to be. */
    struct display *display;
    struct advisor advisor;
    struct timeline *timeline;
    double trace_due_at, status_due_at; /* 0 unless a write is scheduled. */
    bool log_failing;
    struct step_record last_step;
    double last_step_closed_at;
    double step_seconds; /* A running mean. */
    struct eval_record last_eval;
    uint64_t saved_step;
    uint64_t loaded_best_step; /* For a finished run, whose progress the coordinator never takes up. */
    double saved_time, saving_since;
};

/* A `context` below is the chief. */

/* state.c */
/* Queues work for the disk thread, unless the chief is closing. */
void chief_submit(struct chief *chief, struct disk_work work);
/* These two exit at once. The members are not told, so another chief can still go on with them. */
_Noreturn void chief_abandon(struct chief *chief, const struct error *err);
_Noreturn void chief_abandon_for_memory(struct chief *chief);

/* commands.c */
void commands_advance(struct chief *chief);
void commands_on_changes_written(struct chief *chief, const struct disk_work *work);
void commands_on_stop_failed(void *context, const struct error *err);
void commands_on_exit(struct chief *chief, enum job_end outcome);

/* final_file.c. Returns whether the event concerns nobody else. */
bool final_file_on_link(struct chief *chief, const struct link_event *event);

/* reports.c */
void reports_on_step(void *context, struct step_record *record);
void reports_on_eval(void *context, struct eval_record *record);
bool reports_on_link(struct chief *chief, const struct link_event *event);
void reports_on_loaded(struct chief *chief);
void reports_on_tick(struct chief *chief, double now);
void reports_on_written(struct chief *chief, const struct disk_work *work, double now);
void reports_on_exit(struct chief *chief);
void reports_say_outcome(const struct chief *chief, enum job_end outcome);
void reports_ask_for_page(const struct chief *chief);

/* status.c */
/* Returns the step of the best evaluation, and names its checkpoint. 0 if there is none, or it is not kept.
 */
uint64_t status_best_checkpoint(const struct chief *chief, char path[PATH_MAX]);
char *status_as_json(const struct chief *chief); /* The caller frees it. NULL when memory is short. */
