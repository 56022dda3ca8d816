/* status.c: `belfry status`. */
#include <math.h>
#include <unistd.h>

#include "cli/commands.h"
#include "cli/local/output.h"
#include "cli/remote/target.h"
#include "cli/runs/status_file.h"
#include "common/log.h"
#include "common/net/http.h"
#include "common/util.h"
#include "ps/report/display.h"

/* NAN if it is absent. */
static double number(const json_t *object, const char *key)
{
    const json_t *value = json_object_get(object, key);
    return json_is_number(value) ? json_number_value(value) : NAN;
}

/* Names come from other hosts, and must not drive the terminal. Returns the bytes printed. */
static int print_field(const json_t *object, const char *key)
{
    const char *text = json_string_value(json_object_get(object, key));
    int length = 0;
    for (; text && text[length]; length++) putchar((unsigned char)text[length] < ' ' ? '?' : text[length]);
    return length;
}

static void print_member(const json_t *member)
{
    enum { NAME_COLUMNS = 26 };
    const json_t *towers = json_object_get(member, "towers");
    size_t count = json_array_size(towers);
    long long first = json_integer_value(json_array_get(towers, 0));
    printf("  ");
    print_field(member, "role");
    printf("  ");
    int width = print_field(member, "name");
    printf("%*s  ", MAX_OF(NAME_COLUMNS - width, 0), "");
    if (!json_is_true(json_object_get(member, "ready")))
        printf("starting");
    else if (json_is_true(json_object_get(member, "faulty")))
        printf("faulty: it has failed an audit");
    else if (count == 1)
        printf("tower %lld", first);
    else if (count > 1)
        printf("towers %lld-%lld", first, first + (long long)count - 1);
    else if (number(member, "chunks") > 0)
        printf("%.0f chunks", number(member, "chunks"));
    else
        printf(towers ? "spare" : "ready");
    if (number(member, "replicas") > 0) printf(", %.0f replicas", number(member, "replicas"));
    if (number(member, "devices") > 1) printf(", %.0f devices", number(member, "devices"));
    putchar('\n');
}

static void print_pace(const json_t *status)
{
    char left[DURATION_BYTES];
    format_duration(left, number(status, "seconds_left"));
    const json_t *split = json_object_get(status, "step_seconds");
    bool of_images = json_object_get(status, "images_per_s") != NULL;
    printf("pace        %.4g %s/s, %s left\n", number(status, of_images ? "images_per_s" : "samples_per_s"),
           of_images ? "img" : "samples", left);
    printf("last step   %.1f ms compute, %.1f data wait, %.1f exchange, %.1f update\n",
           1e3 * number(split, "compute"), 1e3 * number(split, "data_wait"), 1e3 * number(split, "exchange"),
           1e3 * number(split, "update"));
}

static void print_best(const json_t *best, double last_step)
{
    if (!json_is_object(best) || number(best, "step") == last_step) return;
    printf("best        epoch %g, in ", rounded_epoch(number(best, "epoch")));
    print_field(best, "path");
    putchar('\n');
}

static void print_figures(const json_t *status)
{
    if (number(status, "total_steps") > 0)
        printf("step        %.0f of %.0f, epoch %.2f\n", number(status, "step"),
               number(status, "total_steps"), number(status, "epoch"));
    if (isfinite(number(status, "lr")))
        printf("loss        %.4f at lr %.4g\n", number(status, "loss"), number(status, "lr"));
    if (status_is_live(status) && number(status, "seconds_left") > 0) print_pace(status);
    const json_t *eval = json_object_get(status, "eval");
    if (json_object_get(eval, "mean_average_precision") && json_object_get(status, "images_per_s"))
        printf("evaluation  mAP %.2f%% at step %.0f\n", 100 * number(eval, "mean_average_precision"),
               number(eval, "step"));
    else if (json_is_object(eval) && json_object_get(status, "images_per_s"))
        printf("evaluation  top-1 %.2f%%, top-5 %.2f%% at step %.0f\n", 100 * number(eval, "top1"),
               100 * number(eval, "top5"), number(eval, "step"));
    else if (json_is_object(eval))
        printf("evaluation  loss %.4g at step %.0f\n", number(eval, "loss"), number(eval, "step"));
    print_best(json_object_get(status, "best"), number(status, "step"));
    const json_t *checkpoint = json_object_get(status, "checkpoint");
    if (!json_is_object(checkpoint)) {
        puts("checkpoint  none yet");
        return;
    }
    char age[DURATION_BYTES];
    format_duration(age, unix_seconds() - number(checkpoint, "time"));
    printf("checkpoint  step %.0f", number(checkpoint, "step"));
    if (number(checkpoint, "time") > 0) printf(", %s ago", age);
    putchar('\n');
}

static void print_audits(const json_t *audits, bool live)
{
    bool off = live && json_is_string(json_object_get(audits, "off_because"));
    bool any = number(audits, "steps") > 0;
    if (!audits || (!live && !any)) return;
    printf("audits      %s", any || off ? "" : "none yet");
    if (any)
        printf("%.0f, the last at step %.0f; %.0f found a mismatch", number(audits, "steps"),
               number(audits, "last_step"), number(audits, "mismatches"));
    if (number(audits, "undecided") > 0)
        printf(", %.0f with no worker to blame", number(audits, "undecided"));
    if (off) {
        printf(any ? "; now off: " : "off: ");
        print_field(audits, "off_because");
    }
    putchar('\n');
}

static void print_for_people(const json_t *status)
{
    print_field(status, "model");
    printf(" in ");
    print_field(status, "run");
    printf(": ");
    print_field(status, "state");
    if (status_is_live(status) && json_is_string(json_object_get(status, "waiting_for"))) {
        printf(" for ");
        print_field(status, "waiting_for");
    }
    putchar('\n');
    print_figures(status);
    print_audits(json_object_get(status, "audits"), status_is_live(status));
    if (!status_is_live(status)) return;
    printf("chief       ");
    print_field(status, "chief");
    putchar('\n');
    if (number(status, "replicas") > 1) {
        printf("copies      %.0f of %.0f\nheir        ", number(status, "copies"),
               number(status, "replicas"));
        if (!print_field(status, "heir")) printf("none; a further server with --dir would be one");
        putchar('\n');
    }
    const json_t *members = json_object_get(status, "members");
    for (size_t i = 0; i < json_array_size(members); i++) print_member(json_array_get(members, i));
}

/* Takes the status. Returns the exit status, or -1 to go on watching. */
static int show(const struct settings *settings, json_t *status)
{
    bool goes_on = settings->watch.watch && !status_has_ended(status);
    if (settings->tool.json) {
        print_json_line(status, 15);
    } else {
        if (settings->watch.watch) fputs(isatty(STDOUT_FILENO) ? "\033[H\033[2J" : "\n", stdout);
        print_for_people(status);
    }
    json_decref(status);
    if (fflush(stdout) != 0) return ERROR_FAILED;
    return goes_on ? -1 : 0;
}

static int show_answer(const struct settings *settings, const char *text)
{
    json_t *status = json_loads(text, 0, NULL);
    if (status) return show(settings, status);
    struct error err;
    error_fail(&err, "the chief's answer makes no sense; run the same release of Belfry everywhere");
    return log_failure(&err);
}

static int show_folder(const struct settings *settings, const char *run)
{
    for (;; sleep(1)) {
        struct error err;
        json_t *status = status_file_read(run, &err);
        if (status && !status_is_live(status) && !settings->tool.json && status_name_heir(run, &err))
            log_info("%s", err.message);
        int exit_status = status ? show(settings, status) : log_failure(&err);
        if (exit_status >= 0) return exit_status;
    }
}

int status_main(const struct settings *settings)
{
    struct error err;
    struct target target;
    if (*settings->watch.probe) return http_probe(settings->watch.probe, &err) ? 0 : log_failure(&err);
    if (settings->argument_count > 1) {
        error_usage(&err, "status takes one job, as in `belfry status RUN` or `belfry status HOST:PORT`");
        return log_failure(&err);
    }
    if (!target_find(&target, settings->argument_count ? settings->arguments[0] : NULL, settings, &err))
        return log_failure(&err);
    if (*target.run) return show_folder(settings, target.run);
    return target_call(&target, settings,
                       &(struct call){.command = WIRE__COMMAND__INIT, .on_answer = show_answer});
}
