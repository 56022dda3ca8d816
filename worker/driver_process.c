#include "worker/driver_process.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "common/log.h"
#include "common/process.h"
#include "common/util.h"

static struct belfry *belfry;
/* Held while the library opens, since its threads may call the driver before `belfry` is set. */
static pthread_mutex_t opening = PTHREAD_MUTEX_INITIALIZER;
static volatile sig_atomic_t stop_signal;

struct belfry *driver_process_belfry(void)
{
    pthread_mutex_lock(&opening);
    pthread_mutex_unlock(&opening);
    return belfry;
}

static void log_first_error(const char *message)
{
    static atomic_flag logged = ATOMIC_FLAG_INIT;
    if (!atomic_flag_test_and_set(&logged)) log_line(LOG_ERROR, "%s", message);
}

void driver_fail(const struct error *err)
{
    log_first_error(err->message);
    belfry_fail(driver_process_belfry(), err->message);
}

bool driver_refuse(struct belfry_readiness *readiness, const struct error *err)
{
    log_first_error(err->message);
    readiness->failure = err->code == ERROR_USAGE ? BELFRY_MISUSED : BELFRY_FAILED;
    copy_text(readiness->error, sizeof readiness->error, err->message);
    return false;
}

static void on_signal(int number)
{
    if (!stop_signal) stop_signal = number;
    belfry_interrupt(belfry); /* NOLINT(bugprone-signal-handler,cert-sig30-c): belfry.h allows it. */
}

void driver_process_run(const struct settings *settings, const struct belfry_driver *driver)
{
    process_prepare();
    /* The flags hold what the variables have said. */
    char **flags = settings_to_flags(settings, COMMAND_WORKER | COMMAND_LIBRARY);
    settings_clear_variables();
    int count = 0;
    while (flags && flags[count]) count++;
    pthread_mutex_lock(&opening);
    belfry = flags ? belfry_open_driver(driver, NULL, count, (const char *const *)flags) : NULL;
    pthread_mutex_unlock(&opening);
    free((void *)flags);

    const struct sigaction action = {.sa_handler = on_signal, .sa_flags = SA_RESTART};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    enum belfry_status status = belfry_wait(belfry);
    if (belfry_error(belfry)) log_first_error(belfry_error(belfry));
    /* Without belfry_close, which would wait for a device that may be stuck. */
    process_exit(NULL, status == BELFRY_LEFT ? 128 + stop_signal : (int)status);
}
