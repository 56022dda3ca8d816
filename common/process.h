/* process.h: what only the owner of a process may do: change its settings, take its signals and end it.
 * The program's roles call these. Code that may run inside someone else's program never does. */
#pragma once
#include <uv.h>

struct net;

/* Ignores SIGPIPE, makes malloc keep freed memory, and raises the limit on open files as far as allowed.
 * Call it before net_create. */
void process_prepare(void);

/* Removes the net's local socket, finishes the output and ends the process. `net` may be NULL.
 * Nothing else is torn down: a thread may be stuck in a driver or on a network disk, and peers see the
 * connections close anyway. */
_Noreturn void process_exit(const struct net *net, int status);

/* Calls `handler` on the default loop for SIGINT and SIGTERM, with `context` as the handle's data. */
void watch_stop_signals(uv_signal_t handles[2], uv_signal_cb handler, void *context);
