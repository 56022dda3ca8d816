#include "ps/report/advice.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

#include "common/layout/steps.h"
#include "common/log.h"
#include "common/util.h"

#define WINDOW_SECONDS 10.0
#define SETTLING_SECONDS 1.0 /* Workers that are started together join within it. */

enum { WINDOW_STEPS = 10, SMALLEST_ADVISED_TOWER = 8 /* Batch norm suffers below it. */ };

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
    advisor->said |= (unsigned)speaks << worst;
    advisor->window = (struct time_split){0};
    advisor->steps = 0;
    return speaks ? text : NULL;
}

bool advisor_has_more_workers(struct advisor *advisor, const struct step_record *record)
{
    if (record->workers != advisor->workers) advisor->workers_since = record->time;
    advisor->workers = record->workers;
    if (record->workers <= advisor->most_workers || record->time - advisor->workers_since < SETTLING_SECONDS)
        return false;
    advisor->most_workers = record->workers;
    return true;
}

/* Under --wire bf16, a worker gets whole groups of towers. */
static int64_t towers_in_group(const struct training_settings *training)
{
    return training->wire == WIRE_BF16 ? training->wire_towers : 1;
}

int64_t workers_with_towers(const struct training_settings *training, int64_t towers)
{
    return (int64_t)divide_up(towers, towers_in_group(training));
}

const char *advice_on_spares(const struct training_settings *training, int64_t towers, int64_t workers,
                             char *text, size_t capacity)
{
    int64_t busy = workers_with_towers(training, towers), needed = workers * towers_in_group(training);
    int64_t batch = training->batch;
    if (busy >= workers || needed > MAX_TOWERS) return NULL;
    snprintf(text, capacity,
             "the job has towers for only %" PRId64 " of its %" PRId64
             " workers, and the rest stand by; to use them all, train with --towers %" PRId64,
             busy, workers, needed);
    int64_t smallest = MIN_OF(batch / towers, SMALLEST_ADVISED_TOWER);
    int64_t fitting = needed * MAX_OF((int64_t)divide_up(batch, needed), smallest);
    if (fitting != batch) append_text(text, capacity, " --batch %" PRId64, fitting);
    return text;
}

void advice_log_on_average(const struct training_settings *asked, const struct optimizer_settings *optimizer,
                           uint64_t steps)
{
    static const double most_left = 0.05, usual_share = 0.05;
    if (optimizer->ema == 0 || steps == 1) return;
    if (asked->ema_share > 0 &&
        (asked->optimizer.ema != optimizer->ema || asked->optimizer.ema_every != optimizer->ema_every))
        log_info("to suit a run of %" PRIu64
                 " steps, the weights are averaged with --ema %.8g --ema-every %" PRId64,
                 steps, optimizer->ema, optimizer->ema_every);
    uint64_t moves = (steps - 1) / (uint64_t)optimizer->ema_every;
    double left = pow(optimizer->ema, (double)moves);
    struct optimizer_settings better = optimizer_fit_average(*optimizer, usual_share * (double)steps);
    if (left > most_left && (better.ema != optimizer->ema || better.ema_every != optimizer->ema_every))
        log_warning("after %" PRIu64
                    " steps, the averaged weights, which this run is judged by, will still be "
                    "%.0f%% the first weights; give --ema %.8g --ema-every %" PRId64 ", or train for longer",
                    steps, 100 * left, better.ema, better.ema_every);
}
