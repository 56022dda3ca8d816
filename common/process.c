#include "common/process.h"

#include <signal.h>
#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

#include "common/console.h"
#include "common/net/net.h"
#include "common/util.h"

void process_prepare(void)
{
    signal(SIGPIPE, SIG_IGN);
    buffer_keep_freed_memory();
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
        files.rlim_cur = files.rlim_max;
        setrlimit(RLIMIT_NOFILE, &files);
    }
}

_Noreturn void process_exit(const struct net *net, int status)
{
    if (net) net_remove_local_socket(net);
    fflush(stdout);
    console_finish();
    _exit(status);
}

void watch_stop_signals(uv_signal_t handles[2], uv_signal_cb handler, void *context)
{
    const int numbers[] = {SIGINT, SIGTERM};
    for (size_t i = 0; i < COUNT_OF(numbers); i++) {
        uv_signal_init(uv_default_loop(), &handles[i]);
        handles[i].data = context;
        uv_signal_start(&handles[i], handler, numbers[i]);
    }
}
