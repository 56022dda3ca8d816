/* wake_up.h: what ends the supervisor's next sleep: a descriptor that can be read, or a time. */
#pragma once
#include <poll.h>

#include "common/vector.h"

/* Starts zeroed. */
struct wake_up {
    VECTOR(struct pollfd) watched;
    double time; /* 0: none. */
};

void wake_up_on(struct wake_up *wake_up, int descriptor); /* Ignores -1. */
void wake_up_at(struct wake_up *wake_up, double time);    /* Ignores INFINITY. */
/* Sleeps, and then forgets the descriptors and the time. */
void wake_up_await(struct wake_up *wake_up);
void wake_up_free(struct wake_up *wake_up);
