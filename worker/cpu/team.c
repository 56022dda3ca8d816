#include "worker/cpu/team.h"

#include <assert.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "common/util.h"

/* Jobs follow each other within microseconds, and waking a sleeping thread takes much longer. */
static const double POLL_SECONDS = 500e-6;

struct team {
    pthread_mutex_t lock;
    pthread_cond_t changed; /* A job has started or finished. */
    pthread_cond_t woken;   /* team_use has raised the number of working threads. */
    piece_function *function;
    const void *job;
    size_t pieces, next_piece;
    bool stopping;
    int next_number, working, helper_count;
    /* Written under the lock, polled without it. Both only grow. */
    atomic_size_t jobs_started, jobs_finished;
    size_t pieces_done;
    pthread_t helpers[];
};

static void announce(struct team *team, atomic_size_t *counter)
{
    atomic_fetch_add(counter, 1);
    pthread_cond_broadcast(&team->changed);
}

/* Waits until the counter differs from `seen`. Called with the lock held, as is run_pieces. */
static void await_change(struct team *team, atomic_size_t *counter, size_t seen)
{
    if (atomic_load(counter) != seen) return;
    pthread_mutex_unlock(&team->lock);
    double deadline = monotonic_seconds() + POLL_SECONDS;
    while (atomic_load(counter) == seen && monotonic_seconds() < deadline) sched_yield();
    pthread_mutex_lock(&team->lock);
    while (atomic_load(counter) == seen) pthread_cond_wait(&team->changed, &team->lock);
}

static void run_pieces(struct team *team, int thread)
{
    while (team->next_piece < team->pieces) {
        size_t piece = team->next_piece++;
        pthread_mutex_unlock(&team->lock);
        team->function(team->job, piece, thread);
        pthread_mutex_lock(&team->lock);
        if (++team->pieces_done == team->pieces) announce(team, &team->jobs_finished);
    }
}

static void *helper_main(void *argument)
{
    struct team *team = argument;
    pthread_mutex_lock(&team->lock);
    int thread = team->next_number++;
    while (!team->stopping) {
        if (thread >= team->working) {
            pthread_cond_wait(&team->woken, &team->lock);
            continue;
        }
        size_t seen = atomic_load(&team->jobs_started);
        run_pieces(team, thread);
        await_change(team, &team->jobs_started, seen);
    }
    pthread_mutex_unlock(&team->lock);
    return NULL;
}

struct team *team_create(int size, struct error *err)
{
    struct team *team = calloc(1, sizeof *team + (size_t)size * sizeof team->helpers[0]);
    if (!team) {
        error_format(err, ERROR_FAILED, "no memory for %d threads; lower --threads", size);
        return NULL;
    }
    pthread_mutex_init(&team->lock, NULL);
    pthread_cond_init(&team->changed, NULL);
    pthread_cond_init(&team->woken, NULL);
    team->next_number = 1;
    team->working = size;
    for (; team->helper_count < size - 1; team->helper_count++) {
        int status = pthread_create(&team->helpers[team->helper_count], NULL, helper_main, team);
        if (status != 0) {
            error_format(err, ERROR_FAILED, "cannot start %d threads: %s; lower --threads", size,
                         strerror(status));
            team_destroy(team);
            return NULL;
        }
    }
    return team;
}

void team_destroy(struct team *team)
{
    if (!team) return;
    pthread_mutex_lock(&team->lock);
    team->stopping = true;
    pthread_cond_broadcast(&team->woken);
    announce(team, &team->jobs_started);
    pthread_mutex_unlock(&team->lock);
    for (int i = 0; i < team->helper_count; i++) pthread_join(team->helpers[i], NULL);
    pthread_cond_destroy(&team->changed);
    pthread_cond_destroy(&team->woken);
    pthread_mutex_destroy(&team->lock);
    free(team);
}

void team_use(struct team *team, int count)
{
    if (count == team->working) return;
    pthread_mutex_lock(&team->lock);
    if (count > team->working) pthread_cond_broadcast(&team->woken);
    team->working = count;
    pthread_mutex_unlock(&team->lock);
}

int team_working(const struct team *team)
{
    return team->working;
}

void team_run(struct team *team, size_t pieces, piece_function *function, const void *job)
{
    if (team->working == 1 || pieces <= 1) {
        for (size_t piece = 0; piece < pieces; piece++) function(job, piece, 0);
        return;
    }
    pthread_mutex_lock(&team->lock);
    assert(team->pieces_done == team->pieces);
    team->function = function;
    team->job = job;
    team->pieces = pieces;
    team->next_piece = team->pieces_done = 0;
    size_t finished = atomic_load(&team->jobs_finished);
    announce(team, &team->jobs_started);
    run_pieces(team, 0);
    await_change(team, &team->jobs_finished, finished);
    pthread_mutex_unlock(&team->lock);
}
