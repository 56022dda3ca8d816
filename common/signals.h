/* signals.h: keeps our threads and writes out of the signal handling of whichever program we run in. */
#pragma once
#include <signal.h>

/* Blocks signals on the calling thread, so that the threads it starts next are born with them blocked.
 * Faults such as SIGSEGV stay open: they go to the thread that caused them, and blocking one would only
 * bypass its handler. Returns the mask to restore. */
static inline sigset_t signals_block(void)
{
    sigset_t blocked, previous;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGSEGV);
    sigdelset(&blocked, SIGBUS);
    sigdelset(&blocked, SIGFPE);
    sigdelset(&blocked, SIGILL);
    pthread_sigmask(SIG_BLOCK, &blocked, &previous);
    return previous;
}

static inline void signals_restore(const sigset_t *previous)
{
    pthread_sigmask(SIG_SETMASK, previous, NULL);
}
