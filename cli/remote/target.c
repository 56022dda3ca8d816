#include "cli/remote/target.h"

#include <glob.h>
#include <math.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "cli/runs/status_file.h"
#include "common/json_text.h"
#include "common/log.h"
#include "common/net/endpoint.h"
#include "common/process.h"
#include "common/util.h"
#include "ps/run/claim.h"

#define CONNECT_SECONDS 5.0
/* How long it waits for a chief while other servers answer. They miss a frozen one after --silence-seconds.
 */
#define TAKEOVER_SECONDS 60.0
enum { AGAIN_MS = 200 };

static bool find_live_run(struct target *target, struct error *err)
{
    glob_t runs;
    bool unique = true;
    if (glob("runs/*", 0, NULL, &runs) != 0) return true;
    for (size_t i = 0; unique && i < runs.gl_pathc; i++) {
        json_t *status = status_file_read(runs.gl_pathv[i], err);
        if (status && status_is_live(status)) {
            unique =
                !*target->run || error_usage(err, "both %s and %s are running; name the one that you mean",
                                             target->run, runs.gl_pathv[i]);
            copy_text(target->run, sizeof target->run, runs.gl_pathv[i]);
        }
        json_decref(status);
    }
    globfree(&runs);
    return unique;
}

bool target_find(struct target *target, const char *word, const struct settings *settings, struct error *err)
{
    *target = (struct target){.chief = {.host = "127.0.0.1", .port = DEFAULT_CHIEF_PORT}};
    if (!word && !*settings->cluster.join) return find_live_run(target, err);
    struct stat status;
    if (word && stat(word, &status) == 0 && S_ISDIR(status.st_mode)) {
        copy_text(target->run, sizeof target->run, word);
        return true;
    }
    if (!word) return chief_link_parse(&target->link, settings->cluster.join, err);
    /* Without the port, a mistyped folder would pass for a host. */
    return (strchr(word, ':') && chief_link_parse(&target->link, word, err)) ||
           error_usage(err, "'%s' is neither a run's folder nor HOST:PORT; name one of those", word);
}

struct caller {
    const struct settings *settings;
    const struct call *call;
    const struct chief_finder *finder;
    struct net *net;
    link_id link;
    uv_timer_t timer;
    double started_at;
    bool answered, said_waiting;
    char shown[OPTION_TEXT_BYTES];
};

static void ask(uv_timer_t *timer);

/* Returns false if it has waited for long enough. */
static bool wait_for_takeover(struct caller *caller)
{
    double waited = monotonic_seconds() - caller->started_at;
    if (waited > fmax(TAKEOVER_SECONDS, 2 * caller->settings->cluster.silence_seconds)) return false;
    if (!caller->said_waiting) log_info("the servers at %s are changing their chief; waiting", caller->shown);
    caller->said_waiting = true;
    uv_timer_start(&caller->timer, ask, AGAIN_MS, 0);
    return true;
}

static void ask(uv_timer_t *timer)
{
    struct caller *caller = timer->data;
    if (!caller->link && caller->finder->is_answered && wait_for_takeover(caller)) return;
    struct error err;
    error_fail(
        &err,
        "no chief answers at %s; name the run's folder or its chief's HOST:PORT, and check that it runs",
        caller->shown);
    if (!caller->link) process_exit(caller->net, log_failure(&err));
    Wire__Command command = caller->call->command;
    outbox_send(net_outbox(caller->net), caller->link, ENVELOPE(COMMAND, command, &command), NULL);
}

static void on_answer(struct caller *caller, const Wire__Answer *answer)
{
    if (answer->is_early && wait_for_takeover(caller)) return;
    struct error err;
    error_format(&err, answer->status == ERROR_USAGE ? ERROR_USAGE : ERROR_FAILED, "%s", answer->text);
    int status = answer->status ? log_failure(&err) : caller->call->on_answer(caller->settings, answer->text);
    if (status >= 0) process_exit(caller->net, status);
    caller->answered = true;
    uv_timer_start(&caller->timer, ask, 1000, 0);
}

static void on_link(void *context, const struct link_event *event)
{
    struct caller *caller = context;
    struct error err;
    if (event->kind == LINK_UP) {
        caller->link = event->link;
        uv_timer_start(&caller->timer, ask, 0, 0);
    } else if (event_is(event, WIRE__ENVELOPE__BODY_ANSWER)) {
        on_answer(caller, event->message->answer);
    } else if (event->kind == LINK_DOWN && caller->answered) {
        log_info("the chief at %s has gone", caller->shown);
        process_exit(caller->net, 0);
    } else if (event->kind == LINK_DOWN || event->kind == LINK_REFUSED) {
        error_fail(&err, "the chief at %s went before it answered; see its log, or `belfry status RUN`",
                   caller->shown);
        if (event->kind == LINK_REFUSED) error_fail(&err, "%s", event->reason);
        process_exit(caller->net, log_failure(&err));
    }
}

/* Finds its address, and also its identity, so that a later job on the same port is not taken for this one.
 */
static bool locate_chief(struct target *target, struct error *err)
{
    json_t *status = status_file_read(target->run, err);
    if (!status) return false;
    target->chief.identity = strtoull(json_string_at(status, "identity"), NULL, 16);
    target->chief.local_socket = true;
    /* A chief whose disk is full or slow only seems gone. */
    bool found = !status_has_ended(status)
                     ? address_parse(&target->chief, json_string_at(status, "chief"), "join", err)
                     : error_fail(err, "the job in %s is not running (%s); its command starts it again",
                                  target->run, json_string_at(status, "state"));
    /* A copy of a run's folder has a status that names the original's chief. */
    if (found && !claim_is_held(target->run))
        found =
            error_fail(err,
                       "no chief is at work in %s: it was killed or suspended, or the folder is a copy; name "
                       "the folder that the job writes to, or its chief's HOST:PORT",
                       target->run);
    if (!found) status_name_heir(target->run, err);
    json_decref(status);
    return found;
}

int target_call(struct target *target, const struct settings *settings, const struct call *call)
{
    struct error err;
    struct caller caller = {.settings = settings,
                            .call = call,
                            .finder = &target->link.finder,
                            .started_at = monotonic_seconds()};
    if (*target->run && !locate_chief(target, &err)) return log_failure(&err);
    struct chief_finder *finder = &target->link.finder;
    if (finder->given == 0) finder_add_given(finder, &target->chief);
    for (uint32_t i = 0; i < finder->given; i++) {
        size_t used = strlen(caller.shown);
        if (i > 0 && used + 1 < sizeof caller.shown) caller.shown[used++] = ',';
        address_format(&finder->candidates[i].address, caller.shown + used, sizeof caller.shown - used);
    }
    process_prepare();
    caller.net = net_create(uv_default_loop(), &settings->cluster, &err);
    /* It looks for the chief as a feeder would, since feeders have no say in a takeover. */
    if (!caller.net ||
        !chief_link_open(&target->link, caller.net, WIRE__SERVICE__SERVICE_COMMANDS, WIRE__ROLE__ROLE_FEEDER,
                         (struct link_handler){on_link, &caller}, &err))
        return log_failure(&err);
    uv_timer_init(uv_default_loop(), &caller.timer);
    caller.timer.data = &caller;
    uv_timer_start(&caller.timer, ask, (uint64_t)(CONNECT_SECONDS * 1000), 0);
    return uv_run(uv_default_loop(), UV_RUN_DEFAULT);
}
