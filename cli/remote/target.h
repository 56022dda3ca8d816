/* target.h: the job that `status`, `set` or `stop` is meant for, and a call to its chief. */
#pragma once

#include "common/member/chief_link.h"
#include "common/settings/settings.h"

struct target {
    char run[OPTION_TEXT_BYTES]; /* Empty where an address was given. */
    struct address chief;        /* Unless the link has been given some addresses. */
    struct chief_link link;
};

/* `word` is a run folder or a list of addresses. Without one: --join, else the one live job under runs/, else
 * this host's default port. */
bool target_find(struct target *target, const char *word, const struct settings *settings, struct error *err);

struct call {
    Wire__Command command;
    /* Returns the exit status, or a negative number to be given another answer a second later. */
    int (*on_answer)(const struct settings *settings, const char *text);
};

/* Returns only on failure, with the exit status. */
int target_call(struct target *target, const struct settings *settings, const struct call *call);
