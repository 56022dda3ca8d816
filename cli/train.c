/* train.c: `belfry train`, a whole cluster on this host. */
#include "cli/commands.h"
#include "cli/supervisor/supervisor.h"

int train_main(const struct settings *settings)
{
    return supervise(&(struct host_plan){.worker_subcommand = "worker", .worker_takers = COMMAND_WORKER},
                     settings);
}
