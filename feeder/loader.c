/* Threads take a few images at a time from the oldest request, so one batch is spread over all of them.
 * One more thread runs ahead through the queue and has the kernel fetch the files. */
#include "feeder/loader.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>

#include "common/recycler.h"
#include "common/util.h"
#include "feeder/pipeline.h"

/* Tiny images are taken in runs of about this many pixels, so that threads do not queue for the lock. */
enum { RUN_PIXELS = 1 << 13 };

/* Consecutive places in a pass over a split. */
struct stretch {
    enum split split;
    uint64_t pass, first;
    uint32_t count;
};

/* One request on its way through the threads. */
struct ticket {
    struct ticket *next;
    void *request;
    struct stretch images; /* Fewer than a tower's at the end of evaluation. */
    struct buffer *batch;
    uint32_t taken, finished; /* Of the tower's images. */
    struct error failure;
};

struct loader {
    const struct plan *plan;
    const struct data_facts *facts;
    struct pipeline *pipeline;
    struct recycler *buffers; /* For requests that bring none. */
    loader_callback *done;
    uint32_t side, run_images;
    pthread_t *threads;
    int thread_count;

    pthread_mutex_t lock; /* Guards the rest, and the tickets. */
    pthread_cond_t has_work, has_unread;
    struct ticket *first, *last; /* Those with images that no thread has taken. */
    struct ticket *unread;       /* The first of them that the reader has not seen. */
    bool stopping;
};

static uint8_t *second_view(const struct loader *loader, const struct ticket *ticket, uint32_t image)
{
    const struct objective_settings *objective = &loader->plan->job.objective;
    uint32_t images = loader->plan->tower_images;
    if (objective_views(objective) == 1) return NULL;
    uint32_t place = images + key_place(image, images, (uint32_t)objective->sub_batches);
    return batch_pixels(ticket->batch->data, images) + view_bytes(place, loader->side);
}

static bool make_image(struct loader *loader, struct workspace *workspace, const struct ticket *ticket,
                       uint32_t i, struct error *err)
{
    const struct stretch *images = &ticket->images;
    size_t image_bytes = view_bytes(1, loader->side);
    int32_t *label = batch_labels(ticket->batch->data) + i;
    uint8_t *pixels = batch_pixels(ticket->batch->data, loader->plan->tower_images) + i * image_bytes;
    if (images->split == SPLIT_TRAIN)
        return pipeline_train(loader->pipeline, workspace, images->pass, images->first + i, label, pixels,
                              second_view(loader, ticket, i), err);
    if (i < images->count)
        return pipeline_evaluate(loader->pipeline, workspace, SPLIT_VAL, images->first + i, label, pixels,
                                 err);
    *label = LABEL_PADDING;
    memset(pixels, 0, image_bytes);
    return true;
}

static void deliver(struct loader *loader, struct ticket *ticket)
{
    bool failed = ticket->failure.code != ERROR_NONE;
    if (failed) buffer_unref(ticket->batch);
    loader->done(ticket->request, failed ? NULL : ticket->batch, failed ? &ticket->failure : NULL);
    free(ticket);
}

/* With the lock held. Returns the end of the run, which begins at the ticket's earlier `taken`. */
static uint32_t take_run(struct loader *loader, struct ticket *ticket)
{
    uint32_t images = loader->plan->tower_images;
    /* Not before now, so that waiting requests cost no memory. */
    if (ticket->taken == 0 && !ticket->batch && !(ticket->batch = recycler_take(loader->buffers)))
        error_fail(&ticket->failure, "no memory for a batch of %u images; lower --cache or raise --towers",
                   images);
    ticket->taken = MIN_OF(ticket->taken + loader->run_images, images);
    if (ticket->taken == images) {
        loader->first = ticket->next;
        if (loader->unread == ticket) loader->unread = ticket->next;
    }
    return ticket->taken;
}

static void *make_images(void *argument)
{
    struct loader *loader = argument;
    struct workspace workspace = {0};
    struct error err;
    pthread_mutex_lock(&loader->lock);
    while (!loader->stopping) {
        struct ticket *ticket = loader->first;
        if (!ticket) {
            pthread_cond_wait(&loader->has_work, &loader->lock);
            continue;
        }
        uint32_t begin = ticket->taken, end = take_run(loader, ticket);
        bool pointless = ticket->failure.code != ERROR_NONE, ok = true;
        pthread_mutex_unlock(&loader->lock);
        for (uint32_t i = begin; !pointless && ok && i < end; i++)
            ok = make_image(loader, &workspace, ticket, i, &err);
        pthread_mutex_lock(&loader->lock);
        if (!ok && ticket->failure.code == ERROR_NONE) ticket->failure = err;
        ticket->finished += end - begin;
        if (ticket->finished < loader->plan->tower_images) continue;
        pthread_mutex_unlock(&loader->lock);
        deliver(loader, ticket);
        pthread_mutex_lock(&loader->lock);
    }
    pthread_mutex_unlock(&loader->lock);
    workspace_free(&workspace);
    return NULL;
}

static void *read_ahead(void *argument)
{
    struct loader *loader = argument;
    pthread_mutex_lock(&loader->lock);
    while (!loader->stopping) {
        if (!loader->unread) {
            pthread_cond_wait(&loader->has_unread, &loader->lock);
            continue;
        }
        struct stretch images = loader->unread->images;
        uint32_t taken = loader->unread->taken;
        loader->unread = loader->unread->next;
        pthread_mutex_unlock(&loader->lock);
        for (uint32_t i = taken; i < images.count; i++)
            pipeline_read_ahead(loader->pipeline, images.split, images.pass, images.first + i);
        pthread_mutex_lock(&loader->lock);
    }
    pthread_mutex_unlock(&loader->lock);
    return NULL;
}

static bool start_threads(struct loader *loader, int decoders, struct error *err)
{
    loader->threads = calloc((size_t)decoders + 1, sizeof *loader->threads);
    for (int i = 0; loader->threads && i <= decoders; i++, loader->thread_count++)
        if (pthread_create(&loader->threads[i], NULL, i < decoders ? make_images : read_ahead, loader) != 0)
            break;
    return loader->thread_count > decoders ||
           error_fail(err, "cannot start %d threads; lower --threads", decoders);
}

struct loader *loader_create(struct dataset *dataset, const struct plan *plan,
                             const struct settings *settings, loader_callback *done, struct error *err)
{
    struct loader *loader = malloc(sizeof *loader);
    struct recycler *buffers = recycler_create(plan_batch_bytes(plan));
    if (!loader || !buffers) {
        free(loader);
        recycler_destroy(buffers);
        error_fail(err, "no memory for a loader; free some memory");
        return NULL;
    }
    uint32_t side = plan->image_size;
    *loader =
        (struct loader){.plan = plan,
                        .facts = &dataset->facts,
                        .pipeline = pipeline_create(dataset, &plan->job, &settings->feeder, err),
                        .buffers = buffers,
                        .done = done,
                        .side = side,
                        .run_images = dataset->facts.image_size ? MAX_OF(RUN_PIXELS / (side * side), 1) : 1,
                        .lock = PTHREAD_MUTEX_INITIALIZER,
                        .has_work = PTHREAD_COND_INITIALIZER,
                        .has_unread = PTHREAD_COND_INITIALIZER};
    int threads = device_threads(&settings->device);
    if (loader->pipeline && start_threads(loader, threads, err)) return loader;
    loader_destroy(loader);
    return NULL;
}

/* Steps run through pass after pass over the data, however long the job makes an epoch. */
static bool find_images(const struct loader *loader, struct batch_key key, struct stretch *images)
{
    const struct plan *plan = loader->plan;
    *images = (struct stretch){key.split, 0, (uint64_t)key.unit * plan->tower_images, plan->tower_images};
    if (key.split == SPLIT_VAL) {
        uint64_t count = loader->facts->val_samples;
        if (plan->eval_samples > 0) count = MIN_OF(count, plan->eval_samples);
        images->count = (uint32_t)MIN_OF(count - images->first, images->count);
        return images->first < count;
    }
    uint64_t batch = (uint64_t)plan->towers * plan->tower_images;
    if (key.split != SPLIT_TRAIN || key.step == 0 || key.unit >= plan->towers ||
        batch > loader->facts->train_samples)
        return false;
    uint64_t steps_per_pass = loader->facts->train_samples / batch;
    images->pass = (key.step - 1) / steps_per_pass;
    images->first += (key.step - 1) % steps_per_pass * batch;
    return true;
}

bool loader_request(struct loader *loader, struct batch_key key, struct buffer *into, void *request,
                    struct error *err)
{
    struct stretch images;
    if (!find_images(loader, key, &images))
        return error_fail(
            err, "part %u of step %" PRIu64 " lies outside the data; check that all processes run one job",
            key.unit, key.step);
    struct ticket *ticket = malloc(sizeof *ticket);
    if (!ticket) return error_fail(err, "no memory for a request; lower --cache");
    *ticket = (struct ticket){.request = request, .images = images, .batch = buffer_ref(into)};

    pthread_mutex_lock(&loader->lock);
    *(loader->first ? &loader->last->next : &loader->first) = ticket;
    loader->last = ticket;
    if (!loader->unread) loader->unread = ticket;
    pthread_cond_signal(&loader->has_unread);
    pthread_cond_broadcast(&loader->has_work);
    pthread_mutex_unlock(&loader->lock);
    return true;
}

void loader_destroy(struct loader *loader)
{
    if (!loader) return;
    if (loader->pipeline) pipeline_stop(loader->pipeline);
    pthread_mutex_lock(&loader->lock);
    loader->stopping = true;
    pthread_cond_signal(&loader->has_unread);
    pthread_cond_broadcast(&loader->has_work);
    pthread_mutex_unlock(&loader->lock);
    for (int i = 0; i < loader->thread_count; i++) pthread_join(loader->threads[i], NULL);

    for (struct ticket *ticket; (ticket = loader->first);) {
        loader->first = ticket->next;
        error_fail(&ticket->failure, "the feeder is stopping");
        deliver(loader, ticket);
    }
    pipeline_destroy(loader->pipeline);
    recycler_destroy(loader->buffers);
    free(loader->threads);
    free(loader);
}
