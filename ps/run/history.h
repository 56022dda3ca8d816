/* history.h: what tells one run from another, also where one began as a copy of the other. Pure.
 *
 * A run begins as a job, whose digest is its origin. It takes a turn at each step from which it computes
 * something else than before: because --allow-changes has changed the job, or `belfry set` the rate. Each
 * turn begins a branch, named by a digest of all that led to it. Two runs are the same up to a step if they
 * have the same origin and are on the same branch there. */
#pragma once
#include "ps/run/changes.h"

/* Older turns are forgotten, and the steps before those that are left go by the origin alone. */
enum { MAX_TURNS = 64, TURNS_TEXT_BYTES = MAX_TURNS * 40 };

struct turn {
    uint64_t step, branch;
};

/* A run passes it on from one checkpoint to the next. */
struct run_history {
    uint64_t origin;       /* 0: there is no run. */
    uint64_t changed_step; /* The last step after which the job was changed; 0 if it never was. */
    uint64_t steering;     /* A digest of what `belfry set` has in force; 0 while the schedule applies. */
    uint32_t turn_count;
    struct turn turns[MAX_TURNS]; /* By step. */
};

/* The steps after `step` belong to the job with this digest. */
void history_change_job(struct run_history *history, uint64_t step, uint64_t job_digest);
/* What the history of step `from` becomes when the run goes on under `changes` up to step `until`. */
struct run_history history_steered(const struct run_history *history, uint64_t from,
                                   const struct changes *changes, uint64_t until);

/* The origin before the first turn; 0 if it is forgotten. */
uint64_t history_branch_at(const struct run_history *history, uint64_t step);
bool history_is_on_branch(const struct run_history *history, uint64_t step, uint64_t branch);
/* Whether the two are the same run up to `step`. */
bool history_agrees(const struct run_history *a, const struct run_history *b, uint64_t step);

/* "STEP:BRANCH" for each turn, with spaces between. The parser stops at the first word that is none. */
void history_format_turns(const struct run_history *history, char text[TURNS_TEXT_BYTES]);
void history_parse_turns(struct run_history *history, const char *text);
