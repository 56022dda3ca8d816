#include "common/parallel.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

struct loop {
    parallel_body *body;
    void *context;
    size_t count;
    atomic_size_t next;
    atomic_bool failed;
};

struct runner {
    struct loop *loop;
    pthread_t thread;
    int number;
    size_t failed_index;
    struct error err;
};

static void *run(void *argument)
{
    struct runner *runner = argument;
    struct loop *loop = runner->loop;
    while (!loop->failed) {
        size_t index = loop->next++;
        if (index >= loop->count) break;
        if (loop->body(loop->context, runner->number, index, &runner->err)) continue;
        runner->failed_index = index;
        loop->failed = true;
    }
    return NULL;
}

bool parallel_for(int threads, size_t count, parallel_body *body, void *context, struct error *err)
{
    struct loop loop = {.body = body, .context = context, .count = count};
    struct runner alone, *several = threads > 1 ? calloc((size_t)threads, sizeof *several) : NULL;
    struct runner *runners = several ? several : &alone;
    if (!several) threads = 1;
    for (int i = 0; i < threads; i++)
        runners[i] = (struct runner){.loop = &loop, .number = i, .failed_index = count};

    /* Where a thread cannot be had, the others do its share. */
    int started = 1;
    while (started < threads && (size_t)started < count &&
           pthread_create(&runners[started].thread, NULL, run, &runners[started]) == 0)
        started++;
    run(&runners[0]);
    const struct runner *first = &runners[0];
    for (int i = 1; i < started; i++) {
        pthread_join(runners[i].thread, NULL);
        if (runners[i].failed_index < first->failed_index) first = &runners[i];
    }
    if (loop.failed) *err = first->err;
    free(several);
    return !loop.failed;
}
