/* disk.c: the checkpoints of the run folder, as a store on which the real decisions about loading and pruning
 * run. Files get damaged and reads fail, and it checks that no valid checkpoint is lost for that. */
#include <stdlib.h>
#include <string.h>

#include "ps/run/checkpoint_store.h"
#include "tests/sim/world.h"

static struct stored *find(struct world *world, uint64_t step)
{
    for (size_t i = 0; i < world->checkpoints.count; i++)
        if (world->checkpoints.items[i].snapshot->progress.step == step) return &world->checkpoints.items[i];
    return NULL;
}

static void erase(struct world *world, struct stored *file)
{
    snapshot_destroy(file->snapshot);
    const struct stored *end = world->checkpoints.items + --world->checkpoints.count;
    memmove(file, file + 1, (size_t)(end - file) * sizeof *file);
}

/* While the disk is unwell, one operation in three fails. */
static bool fails(struct world *world, struct error *err)
{
    bool failed = world->now < world->disk_failing_until && draw(world, 3) == 0;
    if (failed) error_fail(err, "the disk cannot be read");
    return failed;
}

static bool list_steps(const void *context, struct step_list *list, struct error *err)
{
    struct world *world = (struct world *)context;
    if (fails(world, err)) return false;
    *list = (struct step_list){need(calloc(world->checkpoints.count + 1, sizeof *list->steps)),
                               world->checkpoints.count};
    for (size_t i = 0; i < list->count; i++)
        list->steps[i] = world->checkpoints.items[i].snapshot->progress.step;
    return true;
}

static enum file_state peek(const void *context, uint64_t step, struct checkpoint_header *header,
                            struct error *err)
{
    struct world *world = (struct world *)context;
    if (fails(world, err)) return FILE_UNREADABLE;
    const struct stored *file = find(world, step);
    *header = (struct checkpoint_header){.step = step, .best_step = file->snapshot->progress.best_step};
    return file->damage == DAMAGED_HEADER ? FILE_DAMAGED : FILE_VALID;
}

static enum file_state load(const void *context, uint64_t step, void **content, struct error *err)
{
    struct world *world = (struct world *)context;
    if (fails(world, err)) return FILE_UNREADABLE;
    const struct stored *file = find(world, step);
    if (file->damage) {
        error_fail(err, "of step %llu", (unsigned long long)step);
        return FILE_DAMAGED;
    }
    *content = file->snapshot;
    return FILE_VALID;
}

static bool set_aside(const void *context, uint64_t step, struct error *err)
{
    struct world *world = (struct world *)context;
    if (fails(world, err)) return false;
    struct stored *file = find(world, step);
    if (!file->damage)
        violate(world, "the valid checkpoint of step %llu was set aside", (unsigned long long)step);
    erase(world, file);
    return true;
}

static bool remove_step(const void *context, uint64_t step, struct error *err)
{
    struct world *world = (struct world *)context;
    if (fails(world, err)) return false;
    struct stored *file = find(world, step);
    const struct stored *newest = &world->checkpoints.items[world->checkpoints.count - 1];
    if (newest - file < world->settings->run.keep_last || step == newest->snapshot->progress.best_step)
        violate(world, "the checkpoint of step %llu was deleted, though it is the best or one of the last",
                (unsigned long long)step);
    erase(world, file);
    return true;
}

static struct checkpoint_store store_of(struct world *world)
{
    return (struct checkpoint_store){world, list_steps, peek, load, set_aside, remove_step};
}

const struct snapshot *disk_newest(const struct world *world)
{
    for (size_t i = world->checkpoints.count; i-- > 0;)
        if (!world->checkpoints.items[i].damage) return world->checkpoints.items[i].snapshot;
    return NULL;
}

const struct snapshot *disk_load(struct world *world)
{
    struct checkpoint_store store = store_of(world);
    struct checkpoint_search search;
    struct error err;
    bool had_files = world->checkpoints.count > 0;
    const struct snapshot *expected = disk_newest(world);
    bool found = store_find_newest(&store, &search, &err);
    bool refused = found && !store_check_search(&search, &err);
    bool loaded = found && !refused && store_set_damaged_aside(&store, &search, &err);
    free(search.damaged.items);
    if ((loaded || refused) && search.newest != expected)
        violate(world, "the newest valid checkpoint was passed over");
    if (loaded && had_files && !search.newest) violate(world, "a run with checkpoints has started again");
    /* Told that all are damaged, the user brings one back from a backup. */
    if (refused) world->checkpoints.items[draw(world, (uint32_t)world->checkpoints.count)].damage = UNDAMAGED;
    return !loaded ? NULL : search.newest ? search.newest : world->oracle.after[0];
}

void disk_save(struct world *world, const struct snapshot *snapshot)
{
    struct stored *same_step = find(world, snapshot->progress.step);
    if (same_step) erase(world, same_step);
    PUSH(&world->checkpoints, (struct stored){need(snapshot_share(snapshot)), UNDAMAGED});
    struct checkpoint_store store = store_of(world);
    store_prune(&store, snapshot->progress.step, &world->settings->run);
}

void disk_damage(struct world *world)
{
    size_t count = world->checkpoints.count;
    /* Once there is a model, it stands in for the last checkpoint. */
    if (count == 0 || world->model_saved) return;
    size_t victim = draw(world, 3) ? count - 1 : draw(world, (uint32_t)count);
    world->checkpoints.items[victim].damage = draw(world, 2) ? DAMAGED_HEADER : DAMAGED_TENSORS;
}

void disk_free(struct world *world)
{
    while (world->checkpoints.count) erase(world, world->checkpoints.items);
    free(world->checkpoints.items);
}
