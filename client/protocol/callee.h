/* callee.h: a shard or a feeder that a worker dials, and dials again some time after a refusal. Pure. */
#pragma once
#include "common/net/link.h"

struct callee {
    Wire__Service service;
    struct address address;
    struct link_load load;
    double redial_at; /* 0 while it is being dialled. */
};

void callee_dial(struct callee *callee, const struct outbox *out);
/* Hangs up for a while, after one side has refused the other. */
void callee_back_off(struct callee *callee, const struct outbox *out, double now);
void callee_on_tick(struct callee *callee, const struct outbox *out, double now);
