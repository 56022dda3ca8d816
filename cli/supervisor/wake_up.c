#include "cli/supervisor/wake_up.h"

#include <math.h>
#include <stdlib.h>

#include "common/util.h"

static const double WITHOUT_MEMORY_SECONDS = 0.1;

void wake_up_on(struct wake_up *wake_up, int descriptor)
{
    if (descriptor < 0) return;
    /* Every descriptor is read after every sleep, so without memory to watch one, a short sleep does as well.
     */
    if (!VECTOR_PUSH(&wake_up->watched, (struct pollfd){.fd = descriptor, .events = POLLIN}))
        wake_up_at(wake_up, monotonic_seconds() + WITHOUT_MEMORY_SECONDS);
}

void wake_up_at(struct wake_up *wake_up, double time)
{
    time = fmax(time, monotonic_seconds());
    if (!isinf(time) && (wake_up->time == 0 || time < wake_up->time)) wake_up->time = time;
}

void wake_up_await(struct wake_up *wake_up)
{
    int timeout_ms = wake_up->time == 0 ? -1 : (int)ceil(fmax(0, wake_up->time - monotonic_seconds()) * 1000);
    poll(wake_up->watched.items, wake_up->watched.count, timeout_ms);
    wake_up->watched.count = 0;
    wake_up->time = 0;
}

void wake_up_free(struct wake_up *wake_up)
{
    free(wake_up->watched.items);
}
