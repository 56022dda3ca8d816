/* steer.c: `belfry set` and `belfry stop`. */
#include <string.h>
#include <unistd.h>

#include "cli/commands.h"
#include "cli/remote/target.h"
#include "common/log.h"

static int print_answer(const struct settings *settings, const char *text)
{
    (void)settings;
    puts(text);
    return 0;
}

/* The first argument names the job, unless it is a KEY=VALUE. */
static int steer(const struct settings *settings, Wire__Verb verb, const char *usage)
{
    const char *first = settings->argument_count ? settings->arguments[0] : NULL;
    int named = first && (!strchr(first, '=') || access(first, F_OK) == 0);
    struct call call = {.command = WIRE__COMMAND__INIT, .on_answer = print_answer};
    call.command.verb = verb;
    call.command.words = settings->arguments + named;
    call.command.n_words = (size_t)(settings->argument_count - named);
    struct error err;
    struct target target;
    if ((call.command.n_words > 0) != (verb == WIRE__VERB__VERB_SET))
        error_usage(&err, "%s", usage);
    else if (target_find(&target, named ? first : NULL, settings, &err))
        return target_call(&target, settings, &call);
    return log_failure(&err);
}

int set_main(const struct settings *settings)
{
    return steer(settings, WIRE__VERB__VERB_SET,
                 "set needs something to change, as in `belfry set RUN lr=0.01`");
}

int stop_main(const struct settings *settings)
{
    return steer(settings, WIRE__VERB__VERB_STOP,
                 "stop takes one job, as in `belfry stop RUN` or `belfry stop HOST:PORT`");
}
