/* A real cluster in a scratch folder, whose workers leave the compute out. */
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <jansson.h>
#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

#include "cli/bench/benchmarks.h"
#include "cli/supervisor/supervisor.h"
#include "common/log.h"
#include "common/util.h"
#include "ps/run/run_folder.h"
#include "vision/options/options.h"

enum { USUAL_STEPS = 40, MOST_MEASURED_STEPS = 1000 };

static bool set_count(struct settings *settings, const char *name, int64_t count, struct error *err)
{
    char text[32];
    snprintf(text, sizeof text, "%lld", (long long)count);
    return settings_set(settings, name, text, err);
}

static bool describe_job(struct settings *settings, const char *folder, struct error *err)
{
    int64_t hosts = settings->cluster.pretended_hosts;
    if (hosts && (settings_given(settings, "workers") || settings_given(settings, "ps")))
        return error_usage(err,
                           "--hosts gives each host one worker and one server; leave out --workers and --ps");
    if (hosts && !(set_count(settings, "workers", hosts, err) && set_count(settings, "ps", hosts, err)))
        return false;
    int64_t towers = MAX_OF(settings->cluster.workers, 1);
    int64_t steps = settings->job.training.steps ? settings->job.training.steps : USUAL_STEPS;
    if (!vision_of(&settings->job)->model.name[0])
        return error_usage(err, "name the model to exchange, as in --model resnet50");
    return settings_set(settings, "data", "synthetic", err) && settings_set(settings, "dir", folder, err) &&
           set_count(settings, "workers", towers, err) && set_count(settings, "towers", towers, err) &&
           set_count(settings, "batch", 4 * towers, err) && set_count(settings, "steps", steps, err) &&
           set_count(settings, "image-size", 32, err) && set_count(settings, "feeders", 1, err);
}

/* The chief's progress is not this command's result. */
static int run_quietly(const struct settings *settings)
{
    int output = fcntl(STDOUT_FILENO, F_DUPFD_CLOEXEC, 0);
    int nowhere = open("/dev/null", O_WRONLY | O_CLOEXEC);
    dup2(nowhere, STDOUT_FILENO);
    const struct host_plan plan = {.worker_subcommand = "bench",
                                   .worker_takers = COMMAND_BENCH | COMMAND_WORKER};
    int status = supervise(&plan, settings);
    dup2(output, STDOUT_FILENO);
    close(nowhere);
    close(output);
    return status;
}

/* Of the steps in which every worker took part, after the first third. Sorted. */
static size_t read_seconds(const struct settings *settings, const char *folder,
                           double seconds[MOST_MEASURED_STEPS])
{
    char path[PATH_MAX + 16];
    snprintf(path, sizeof path, "%s/" METRICS_FILE, folder);
    FILE *file = fopen(path, "re");
    size_t count = 0;
    for (json_t *line;
         file && count < MOST_MEASURED_STEPS && (line = json_loadf(file, JSON_DISABLE_EOF_CHECK, NULL));
         json_decref(line))
        if (json_integer_value(json_object_get(line, "step")) > settings->job.training.steps / 3 &&
            json_integer_value(json_object_get(line, "workers")) == settings->cluster.workers)
            seconds[count++] = json_number_value(json_object_get(line, "seconds"));
    if (file) fclose(file);
    sort_doubles(seconds, count);
    return count;
}

static bool report(const struct settings *settings, const char *folder, struct error *err)
{
    double seconds[MOST_MEASURED_STEPS];
    long long workers = settings->cluster.workers;
    long long shards = settings->cluster.shards;
    size_t count = read_seconds(settings, folder, seconds);
    if (!count)
        return error_fail(err, "the steps were over before all workers had joined; give more --steps");
    double median = 1e3 * seconds[count / 2];
    double fastest = 1e3 * seconds[0];
    double slowest = 1e3 * seconds[count - 1];
    if (settings->tool.json)
        printf(
            "{\"step_ms\":%.3f,\"min_ms\":%.3f,\"max_ms\":%.3f,\"steps\":%zu,\"workers\":%lld,\"ps\":%lld}\n",
            median, fastest, slowest, count, workers, shards);
    else
        printf("%.1f ms a step (%.1f to %.1f) with %lld worker(s) and %lld server(s)\n", median, fastest,
               slowest, workers, shards);
    return true;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status, (void)kind, (void)place;
    return remove(path);
}

int bench_exchange(const struct settings *given)
{
    static struct settings settings;
    settings = *given;
    settings.argument_count = 0;
    struct error err = {0};
    char folder[PATH_MAX];
    const char *scratch = getenv("TMPDIR");
    snprintf(folder, sizeof folder, "%s/belfry-exchange-XXXXXX", scratch && *scratch ? scratch : "/tmp");
    if (!mkdtemp(folder)) {
        error_fail(&err, "cannot make %s: %s; set TMPDIR to a folder that you can write to", folder,
                   strerror(errno));
        return log_failure(&err);
    }
    int status = describe_job(&settings, folder, &err) ? run_quietly(&settings) : log_failure(&err);
    if (status == 0 && !report(&settings, folder, &err)) status = log_failure(&err);
    nftw(folder, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
    return status;
}
