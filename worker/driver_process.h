/* driver_process.h: a process whose one job is to run a driver for libbelfry. */
#pragma once
#include "client/belfry.h"
#include "common/settings/settings.h"

/* Joins the chief that the settings name, leaves on SIGINT or SIGTERM, and exits when the job is over. */
_Noreturn void driver_process_run(const struct settings *settings, const struct belfry_driver *driver);

/* For the driver's callbacks and threads. */
struct belfry *driver_process_belfry(void);

/* Both log the error first, so that it is seen before what the chief makes of it. The second puts it into a
 * driver's answer, and returns false. */
void driver_fail(const struct error *err);
bool driver_refuse(struct belfry_readiness *readiness, const struct error *err);
