#include "ps/report/advice.h"

#include <stdio.h>

#include "common/util.h"

#define WINDOW_SECONDS 10.0

enum { WINDOW_STEPS = 10 };

const char *advisor_note(struct advisor *advisor, const struct step_record *record, char *text,
                         size_t capacity)
{
    /* A stall while some process is away says nothing about the cluster's make-up. */
    if (record->disturbed) return NULL;
    struct time_split *sum = &advisor->window;
    sum->data_wait += record->time_split.data_wait;
    sum->compute += record->time_split.compute;
    sum->exchange += record->time_split.exchange;
    sum->update += record->time_split.update;
    double total = sum->data_wait + sum->compute + sum->exchange + sum->update;
    if (++advisor->steps < WINDOW_STEPS || total < WINDOW_SECONDS) return NULL;

    const struct {
        double seconds;
        const char *what, *remedy;
    } waits[] = {
        {sum->data_wait, "data", "add feeders, or give them more --threads or a --cache"},
        {sum->exchange, "gradients and weights to travel, or for the slowest worker",
         "add servers with --ps, raise --connections, or give each step more work with a larger --batch"},
        {sum->update, "the servers' update", "add servers with --ps, or give them more --threads"},
    };
    size_t worst = 0;
    for (size_t i = 1; i < COUNT_OF(waits); i++)
        if (waits[i].seconds > waits[worst].seconds) worst = i;
    bool speaks = sum->compute < total / 2 && !(advisor->said & 1U << worst);
    snprintf(text, capacity, "the devices compute %.0f%% of the time and wait %.0f%% of it for %s; %s",
             100 * sum->compute / total, 100 * waits[worst].seconds / total, waits[worst].what,
             waits[worst].remedy);
    *advisor = (struct advisor){.said = advisor->said | (unsigned)speaks << worst};
    return speaks ? text : NULL;
}
