/* main.c: picks the subcommand, parses its options and runs it. */
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>

#include "cli/commands.h"
#include "cli/help.h"
#include "cli/version.h"
#include "common/console.h"
#include "common/log.h"
#include "common/status_channel.h"
#include "common/suggest.h"
#include "common/util.h"
#include "feeder/process.h"
#include "ps/chief/server.h"
#include "vision/plan.h"
#include "vision/task/first_weights.h"
#include "vision/task/task.h"
#include "worker/process.h"

struct subcommand {
    const char *name;
    int (*run)(const struct settings *settings);
    enum command command;
    const char *summary;
    const char *usage[3];
};

static int ps_main(const struct settings *settings)
{
    return server_main(settings, &vision_task);
}

/* clang-format off */
static const struct subcommand subcommands[] = {
    {"train", train_main, COMMAND_TRAIN, "train on this host, with a cluster that it starts and supervises",
     {"--recipe NAME|FILE", "--model NAME --data PATH --epochs N"}},
    {"run", run_main, COMMAND_RUN, "train a program's own model on this host, as with belfry_torch",
     {"[OPTION...] -- COMMAND..."}},
    {"host", host_main, COMMAND_HOST, "run one host of a cluster: its server, worker and feeders",
     {"--key FILE --ps HOSTS --recipe NAME|FILE", "--key FILE --join HOST:PORT", "--key FILE [OPTION...] -- COMMAND..."}},
    {"eval", eval_main, COMMAND_EVAL, "measure a model on labelled images, class by class, or write a page on it",
     {"--weights FILE --data PATH", "--weights RUN --out FILE.html"}},
    {"compare", compare_main, COMMAND_COMPARE, "list runs with their results and the options that differ",
     {"RUN..."}},
    {"predict", predict_main, COMMAND_PREDICT, "classify images",
     {"--weights FILE IMAGE|FOLDER..."}},
    {"export", export_main, COMMAND_EXPORT, "write a trained model for other tools",
     {"RUN|FILE --out FOLDER|FILE.safetensors|FILE.npz|FILE.onnx"}},
    {"inspect", inspect_main, COMMAND_INSPECT, "list the tensors and costs of a model or a weights file",
     {"[MODEL|FILE]"}},
    {"recipes", recipes_main, COMMAND_RECIPES, "list the built-in recipes, or print one",
     {"[NAME]"}},
    {"data", data_main, COMMAND_DATA, "check a data set, or look at what the network sees of it",
     {"check --data PATH", "preview --data PATH --out FILE.png", "dump --data PATH --out FILE.npz"}},
    {"ps", ps_main, COMMAND_PS, "run a parameter server: the chief of a job, or a further shard",
     {"--model NAME --data PATH --epochs N", "--join HOST:PORT", "--dir RUN"}},
    {"worker", worker_main, COMMAND_WORKER, "compute gradients for a chief, on GPUs or on the CPU",
     {"--join HOST:PORT"}},
    {"feeder", feeder_main, COMMAND_FEEDER, "read, decode and augment images for a chief's workers",
     {"--join HOST:PORT"}},
    {"status", status_main, COMMAND_STATUS, "show how far a job is, how fast it goes and who works on it",
     {"[RUN|HOST:PORT]"}},
    {"set", set_main, COMMAND_SET, "change a running job's learning rate, from its next step",
     {"[RUN|HOST:PORT] lr=RATE|lr=schedule|lr-scale=FACTOR"}},
    {"stop", stop_main, COMMAND_STOP, "checkpoint a running job and end all its processes",
     {"[RUN|HOST:PORT]"}},
    {"keygen", keygen_main, COMMAND_KEYGEN, "make the key that a cluster of several hosts shares",
     {"FILE"}},
    {"bench", bench_main, COMMAND_BENCH, "measure one part of the system",
     {"feeder --data PATH", "exchange --model NAME [--hosts N | --workers N --ps N]"}},
};
/* clang-format on */

static void print_overview(FILE *out)
{
    fputs("Belfry trains image classifiers, or any PyTorch model, on parameter servers and workers.\n\n"
          "Usage: belfry COMMAND [OPTION...]\n\n",
          out);
    for (size_t i = 0; i < COUNT_OF(subcommands); i++)
        fprintf(out, "  %-9s%s\n", subcommands[i].name, subcommands[i].summary);
    fputs("\n`belfry COMMAND --help` lists a command's options, and `belfry --version` names this build.\n"
          "To begin: belfry train --recipe fashion-mnist\n",
          out);
}

static void print_help(const struct subcommand *subcommand, const char *topic)
{
    printf("belfry %s: %s\n\n", subcommand->name, subcommand->summary);
    for (size_t i = 0; i < COUNT_OF(subcommand->usage) && subcommand->usage[i]; i++)
        printf("%-6s belfry %s %s%s\n", i ? "" : "Usage:", subcommand->name, subcommand->usage[i],
               strstr(subcommand->usage[i], "[OPTION...]") ? "" : " [OPTION...]");
    help_print_options(subcommand->command, topic);
}

static const struct subcommand *find_subcommand(const char *name, struct error *err)
{
    struct suggestion suggestion = {.typed = name};
    for (size_t i = 0; i < COUNT_OF(subcommands); i++) {
        if (strcmp(name, subcommands[i].name) == 0) return &subcommands[i];
        suggestion_offer(&suggestion, subcommands[i].name);
    }
    if (name[0] != '-' && suggestion.nearest)
        error_usage(err, "there is no command '%s'; did you mean `belfry %s`?", name, suggestion.nearest);
    else if (name[0] == '-')
        error_usage(err, "options follow a command, as in `belfry train %s`; `belfry --help` lists them",
                    name);
    else
        error_usage(err, "there is no command '%s'; `belfry --help` lists them", name);
    return NULL;
}

static bool is_help_flag(const char *word)
{
    return strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0 || strcmp(word, "--help-all") == 0;
}

/* If so, sets `topic` to the word after the flag, which may be NULL. */
static bool asks_for_help(int argc, char **argv, const char **topic)
{
    for (int i = 0; i < argc && strcmp(argv[i], "--") != 0; i++) {
        if (!is_help_flag(argv[i])) continue;
        *topic = strcmp(argv[i], "--help-all") == 0 ? HELP_ALL_TOPICS : argv[i + 1];
        return true;
    }
    return false;
}

/* A chief with a folder, and with neither a model nor data, waits for a program to bring the job. */
static bool await_program(struct settings *settings, struct error *err)
{
    settings->job.brought = true;
    if (settings_describe_job(settings))
        return error_usage(err,
                           "no model is chosen; give --model and --data, or for a program's own model give "
                           "the job's options to that program, and not to the chief");
    return !settings_given(settings, "target-accuracy") ||
           error_usage(err, "a program's job has no top-1 accuracy for --target-accuracy; drop it");
}

static bool read_settings(struct settings *settings, const struct subcommand *subcommand, int argc,
                          char **argv, struct error *err)
{
    if (!settings_parse(settings, subcommand->command, argc, argv, err)) return false;
    bool has_job = subcommand->command & (COMMANDS_WITH_JOB | COMMAND_HOST) && !settings->cluster.join[0] &&
                   settings->argument_count == 0;
    if (!has_job) return true;
    const struct vision_options *vision = vision_of(&settings->job);
    if (subcommand->command == COMMAND_PS && settings->run.dir[0] && !vision->model.name[0] &&
        !vision->model.weights[0] && !vision->data.path[0])
        return await_program(settings, err);
    return settings_adopt_weights(settings, err) && job_check(&settings->job, err);
}

/* A result that did not reach its file is a failure. */
static int finish_output(void)
{
    if (fflush(stdout) == 0 && !ferror(stdout)) return 0;
    struct error err;
    error_fail(&err, "cannot write to standard output: %s; send it elsewhere", strerror(errno));
    return log_failure(&err);
}

static int run_subcommand(const struct subcommand *subcommand, int argc, char **argv)
{
    static struct settings settings;
    struct error err = {0};
    bool is_lasting = subcommand->command & (COMMANDS_IN_CLUSTER | COMMANDS_WITH_PROGRAM);
    if (is_lasting) console_start();
    if (!read_settings(&settings, subcommand, argc, argv, &err)) return log_failure(&err);
    /* A file size limit then fails the write like a full disk. */
    signal(SIGXFSZ, SIG_IGN);
    /* A job outlives the reader of its progress. */
    if (is_lasting) signal(SIGPIPE, SIG_IGN);
    if (subcommand->command & COMMANDS_IN_CLUSTER & ~COMMAND_TRAIN) {
        log_set_name(settings.cluster.name[0] ? settings.cluster.name : subcommand->name);
        log_set_level(LOG_DETAIL);
    }
    int status = subcommand->run(&settings);
    return status != 0 || is_lasting ? status : finish_output();
}

int main(int argc, char **argv)
{
    /* The supervisor starts its children as /proc/self/exe, which top would show as "exe". */
    prctl(PR_SET_NAME, "belfry");
    status_channel_adopt();
    settings_declare(&vision_option_table);
    if (argc < 2) {
        print_overview(stderr);
        return ERROR_USAGE;
    }
    if (strcmp(argv[1], "--version") == 0) {
        print_version();
        return finish_output();
    }
    bool help = is_help_flag(argv[1]) || strcmp(argv[1], "help") == 0;
    if (help && argc == 2) {
        print_overview(stdout);
        return finish_output();
    }
    struct error err = {0};
    const struct subcommand *subcommand = find_subcommand(argv[help ? 2 : 1], &err);
    if (!subcommand) return log_failure(&err);
    const char *topic = help ? argv[3] : NULL;
    if (asks_for_help(argc - 2, argv + 2, &topic) || help) {
        print_help(subcommand, topic);
        return finish_output();
    }
    return run_subcommand(subcommand, argc - 2, argv + 2);
}
