/* disk.h: the one thread that works on the run folder, in the order asked. */
#pragma once
#include "common/thread_pool.h"
#include "ps/chief/bequest.h"
#include "ps/chief/copies.h"
#include "ps/report/tensorboard.h"
#include "ps/run/copy_files.h"
#include "ps/run/lineage.h"

enum disk_action {
    DISK_INHERIT, /* Opens an heir's folder. */
    DISK_LOAD,
    DISK_ADOPT,
    DISK_READ, /* A window of what was loaded. */
    DISK_SAVE,
    DISK_LOG,
    DISK_WRITE_CHANGES,
    DISK_WRITE_STATUS, /* Without a text, it only checks the claim. */
    DISK_MEND_STATUS,  /* Writes it unless the file says "done" already. */
    DISK_WRITE_TRACE,
    DISK_WRITE_LINEAGE,
    DISK_RESIGN,
    DISK_CLOSE,
};

struct disk_work {
    struct work work;
    struct disk *disk;

    enum disk_action action;
    const struct settled_job *settled;
    struct snapshot *snapshot;  /* SAVE takes it; LOAD gives it; READ fills it. */
    bool last;                  /* SAVE: the model file too. */
    bool unfinished;            /* SAVE: more windows follow. */
    uint64_t step;              /* SAVE. */
    struct log_record record;   /* LOG. */
    char *text;                 /* Freed with the work: what to write, or after LOAD the run's changes. */
    bool discarded;             /* After LOAD, as the run folder says. */
    struct run_history history; /* Likewise, and after WRITE_CHANGES. */
    char *notes;                /* Likewise, and freed with the work. */
    bool log_has_gap;           /* Likewise. */
    /* ADOPT gives all that LOAD does but a snapshot. `text` and `records` are what `run` points to. */
    struct inherited_run run;
    struct log_record *records;
    struct adopted_folder adopted;

    struct lineage lineage; /* INHERIT gives it, and WRITE_LINEAGE writes it. Freed with the work. */
    bool job_was_ended;     /* After INHERIT. */
    bool succeeded, claim_lost;
    struct error error;
};

struct disk {
    struct settings *settings;
    const struct task *task; /* For INHERIT, as is `bequest`. */
    struct bequest *bequest;
    struct run_folder *folder;
    struct thread_pool *thread;
    void (*done)(void *context, struct disk_work *work); /* On the loop. */
    void *context;

    /* The thread's own. */
    struct tensorboard board;
    struct copy_files files;
    char *status;         /* As it was last written. */
    char path[PATH_MAX];  /* For `files`, whose tasks may still run after the folder is closed. */
    bool has_left_folder; /* After RESIGN or CLOSE. */
};

/* Copies the work. False when memory is short. */
bool disk_submit(struct disk *disk, const struct disk_work *work);

/* The same folder and thread, for the copies of checkpoints. Call it once both are set. */
struct copies_disk disk_for_copies(struct disk *disk);
