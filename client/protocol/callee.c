#include "client/protocol/callee.h"

/* The refusal may have come from a stranger at a dead peer's address, or the peer may get well. */
#define BACK_OFF_SECONDS 3.0

void callee_dial(struct callee *callee, const struct outbox *out)
{
    callee->redial_at = 0;
    out->dial(out->context, callee->service, &callee->address, callee->load);
}

void callee_back_off(struct callee *callee, const struct outbox *out, double now)
{
    callee->redial_at = now + BACK_OFF_SECONDS;
    out->hang_up(out->context, callee->address.identity);
}

void callee_on_tick(struct callee *callee, const struct outbox *out, double now)
{
    if (callee->redial_at > 0 && now >= callee->redial_at) callee_dial(callee, out);
}
