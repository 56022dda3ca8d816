#include "ps/chief/state.h"

#include "common/log.h"
#include "common/process.h"

_Noreturn void chief_abandon(struct chief *chief, const struct error *err)
{
    display_destroy(chief->display);
    process_exit(chief->net, log_failure(err));
}

_Noreturn void chief_abandon_for_memory(struct chief *chief)
{
    struct error err;
    error_fail(&err, "the chief has run out of memory; free some and run the same command again");
    chief_abandon(chief, &err);
}

void chief_submit(struct chief *chief, struct disk_work work)
{
    work.settled = chief->settled;
    if (!chief->closing && !disk_submit(&chief->disk, &work)) chief_abandon_for_memory(chief);
}

bool chief_has_begun(const struct chief *chief)
{
    return chief->coordinator && coordinator_view(chief->coordinator).has_begun;
}
