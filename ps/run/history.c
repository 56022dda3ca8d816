#include "ps/run/history.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <xxhash.h>

static void take_turn(struct run_history *history, uint64_t step, uint64_t cause)
{
    uint64_t words[] = {history_branch_at(history, UINT64_MAX), step, cause};
    if (history->turn_count == MAX_TURNS)
        memmove(history->turns, history->turns + 1, --history->turn_count * sizeof *history->turns);
    history->turns[history->turn_count++] = (struct turn){step, XXH3_64bits(words, sizeof words)};
}

void history_change_job(struct run_history *history, uint64_t step, uint64_t job_digest)
{
    history->changed_step = step;
    take_turn(history, step + 1, job_digest);
}

static void steer(struct run_history *history, uint64_t step, struct change change)
{
    double values[] = {change.rate, change.scale};
    uint64_t steering = change.rate < 0 && change.scale == 1 ? 0 : XXH3_64bits(values, sizeof values);
    if (steering != history->steering) take_turn(history, step, steering);
    history->steering = steering;
}

struct run_history history_steered(const struct run_history *history, uint64_t from,
                                   const struct changes *changes, uint64_t until)
{
    struct run_history steered = *history;
    /* Deleting changes.jsonl is a turn too. */
    if (from < until) steer(&steered, from + 1, changes_at(changes, from + 1));
    for (size_t i = 0; i < changes->list.count; i++) {
        const struct change *change = &changes->list.items[i];
        bool replaced = i + 1 < changes->list.count && change[1].step == change->step;
        if (change->step > from + 1 && change->step <= until && !replaced)
            steer(&steered, change->step, *change);
    }
    return steered;
}

uint64_t history_branch_at(const struct run_history *history, uint64_t step)
{
    for (uint32_t i = history->turn_count; i-- > 0;)
        if (history->turns[i].step <= step) return history->turns[i].branch;
    return history->turn_count == MAX_TURNS ? 0 : history->origin;
}

bool history_is_on_branch(const struct run_history *history, uint64_t step, uint64_t branch)
{
    uint64_t own = history_branch_at(history, step);
    return own == branch || !own || !branch;
}

bool history_agrees(const struct run_history *a, const struct run_history *b, uint64_t step)
{
    return a->origin == b->origin && history_is_on_branch(a, step, history_branch_at(b, step));
}

void history_format_turns(const struct run_history *history, char text[TURNS_TEXT_BYTES])
{
    *text = '\0';
    for (uint32_t i = 0; i < history->turn_count; i++)
        text += sprintf(text, "%s%" PRIu64 ":%016" PRIx64, i ? " " : "", history->turns[i].step,
                        history->turns[i].branch);
}

void history_parse_turns(struct run_history *history, const char *text)
{
    history->turn_count = 0;
    for (char *end = NULL; history->turn_count < MAX_TURNS; text = end) {
        uint64_t step = strtoull(text, &end, 10);
        if (*end != ':') return;
        history->turns[history->turn_count++] = (struct turn){step, strtoull(end + 1, &end, 16)};
    }
}
