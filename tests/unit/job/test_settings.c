#include <stdlib.h>

#include "common/settings/recipe.h"
#include "common/util.h"
#include "tests/unit/job/support.h"

static struct settings settings;
static struct error err;
static const struct training_settings *const training = &settings.job.training;

static void parse(enum command command, const char *flags)
{
    if (!parse_flags(&settings, command, flags, &err)) fail_msg("%s", err.message);
}

static void write_recipe(const char *text)
{
    write_file("mine.yaml", text, strlen(text));
}

static void a_flag_beats_a_variable_which_beats_the_recipe(void **state)
{
    (void)state;
    write_recipe("batch: 10\nseed: 10\nweight-decay: 10\n");
    setenv("BELFRY_RECIPE", "mine.yaml", 1);
    setenv("BELFRY_SEED", "20", 1);
    setenv("BELFRY_WEIGHT_DECAY", "20", 1);
    setenv("BELFRY_BATCH", "", 1);
    setenv("BELFRY_NO_SUCH_THING", "1", 1);
    parse(COMMAND_TRAIN, "--seed=1 --seed 30");
    assert_int_equal(training->batch, 10);
    assert_true(training->optimizer.weight_decay == 20);
    assert_int_equal(training->seed, 30);
    assert_true(settings_given(&settings, "batch"));
    assert_false(settings_given(&settings, "towers"));
}

static void a_stronger_source_displaces_what_it_contradicts(void **state)
{
    (void)state;
    parse(COMMAND_TRAIN, "--recipe goyal --steps 7 --lr 0.5 --towers 2 --schedule cosine --warmup-steps 3");
    assert_true(training->epochs == 0 && training->steps == 7);
    assert_true(training->schedule.lr_per_256 == 0 && training->schedule.warmup_epochs == 0);
    assert_int_equal(vision_of(&settings.job)->training.tower_images, 0);
    assert_string_equal(training->schedule.drops, "");
    parse(COMMAND_TRAIN, "--recipe goyal --lr-points 0:1");
    assert_int_equal(training->schedule.kind, SCHEDULE_COSINE);
    parse(COMMAND_TRAIN, "--overwrite --allow-changes=false");
    assert_true(settings.run.overwrite);
}

static void switches_and_arguments_mix_freely(void **state)
{
    (void)state;
    parse(COMMAND_PREDICT, "a.jpg --json b.jpg --exif-orientation no --batch 1e2 -- --c.jpg");
    assert_true(settings.tool.json && !vision_of(&settings.job)->data.exif_orientation);
    assert_int_equal(training->batch, 100);
    assert_int_equal(settings.argument_count, 3);
    assert_string_equal(settings.arguments[1], "b.jpg");
    assert_string_equal(settings.arguments[2], "--c.jpg");
    setenv("HOME", "/home/someone", 1);
    parse(COMMAND_TRAIN, "--no-shuffle --cache 1.5GiB --data=~/photos --seed 9223372036854775807");
    assert_false(vision_of(&settings.job)->data.shuffle);
    assert_int_equal(vision_local(&settings)->feeder.cache_bytes, 3 << 29);
    assert_string_equal(vision_of(&settings.job)->data.path, "/home/someone/photos");
    assert_int_equal(training->seed, INT64_MAX);
}

static void bad_flags_name_cause_and_remedy(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"--epohcs 3", "did you mean --epochs?"},
        {"--weight_decay=1", "unknown option --weight_decay; did you mean --weight-decay?"},
        {"--learning-rate 1", "did you mean --lr?"},
        {"-lr 1", "did you mean --lr?"},
        {"--xyzzy", "--help"},
        {"--batch-size 32", "give --batch for the whole step"},
        {"--batch 0", "from 1 to"},
        {"--batch 3.5", "whole number"},
        {"--seed 99999999999999999999", "whole number"},
        {"--lr nan", "give a number"},
        {"--lr 0,1", "give a number"},
        {"--lr -1", "from 0 to"},
        {"--mean 1,1", "3 numbers"},
        {"--cache 3X", "512M"},
        {"--optimizer adamm", "did you mean adam?"},
        {"--data --model resnet8", "--data lacks its value"},
        {"--epochs 1 --steps 1", "--epochs and --steps contradict"},
        {"resnet8", "belongs to no option"},
        {"--recipe fashion_mnst", "did you mean fashion-mnist?"},
        {"--recipe .", "Is a directory"},
        {"--join x:1", "does not take --join"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        assert_false(parse_flags(&settings, COMMAND_TRAIN, cases[i][0], &err));
        assert_contains(err.message, cases[i][1]);
        assert_int_equal(err.code, ERROR_USAGE);
    }
    assert_false(parse_flags(&settings, COMMAND_WORKER, "--lr 1", &err));
    assert_contains(err.message, "only the chief");
    setenv("BELFRY_BATCH", "many", 1);
    assert_false(parse_flags(&settings, COMMAND_TRAIN, "", &err));
    assert_contains(err.message, "BELFRY_BATCH cannot be 'many'");
}

static void all_roles_can_share_one_environment(void **state)
{
    (void)state;
    setenv("BELFRY_JOIN", "chief:7464", 1);
    setenv("BELFRY_DATA", "/data", 1);
    setenv("BELFRY_RECIPE", "only-on-the-chief.yaml", 1);
    setenv("BELFRY_LR", "0.3", 1);
    parse(COMMAND_WORKER, "");
    assert_false(settings_given(&settings, "lr"));
    parse(COMMAND_FEEDER, "");
    assert_string_equal(vision_of(&settings.job)->data.path, "/data");
    parse(COMMAND_PS, "");
    assert_string_equal(settings.cluster.join, "chief:7464");
    assert_false(settings_given(&settings, "lr"));
    parse(COMMAND_PS, "--recipe mnist");
    assert_string_equal(settings.cluster.join, "");
    assert_true(training->schedule.lr == 0.3);
}

static void recipes_read_as_people_write_them(void **state)
{
    (void)state;
    static const char *const spellings[] = {
        "lr-points: 0:0.1,3:0.5\nmean: 0.5, 0.25,1\nshuffle: false\n",
        "\xef\xbb\xbf# Mine\r\n---\r\nlr-points: {0: 0.1, 3: 0.5}\r\nmean: [0.5, .25, 1]\r\n\r\nshuffle: "
        "No\r\nfreeze: []\r\n",
        "lr-points:\n  - [0, 0.1]\n  - [3, 0.5]\nmean:\n- 0.5\n- 0.25\n- 1\nshuffle: 'off' # Why not\njoin: "
        "x\n---\n",
        "{\"lr-points\": [[0, 0.1], [3, 0.5]], \"mean\": [0.5, 0.25, 1], \"shuffle\": false, \"freeze\": "
        "\"\"}",
    };
    for (size_t i = 0; i < COUNT_OF(spellings); i++) {
        write_recipe(spellings[i]);
        parse(COMMAND_TRAIN, "--recipe mine.yaml");
        assert_string_equal(training->schedule.points, "0:0.1,3:0.5");
        assert_true(vision_of(&settings.job)->data.mean[1] == 0.25 &&
                    !vision_of(&settings.job)->data.shuffle);
        assert_false(vision_of(&settings.job)->model.freeze[0] || settings_given(&settings, "join"));
    }
}

static void bad_recipes_name_the_line(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"lr: 1\nweight_decay: 1\n",
         "mine.yaml: line 2: unknown key 'weight_decay'; did you mean weight-decay?"},
        {"lr: 1\n\nlr: 2\n", "line 3: lr is given twice"},
        {"# Big\nbatch: huge\n", "line 2: batch cannot be 'huge'"},
        {"batch-size: 32\n", "give --batch"},
        {"epochs: 1\nsteps: 1\n", "epochs and steps contradict"},
        {"decay-on: *.weight\n", "quote"},
        {"mean: [[[1]]]\n", "nesting"},
        {"lr 0.1\n", "no mapping"},
        {"", "sets nothing"},
        {"data: caf\xe9\n", "UTF-8"},
        {"recipe: mine.yaml\n", "cannot name another"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        write_recipe(cases[i][0]);
        assert_false(parse_flags(&settings, COMMAND_TRAIN, "--recipe mine.yaml", &err));
        assert_contains(err.message, cases[i][1]);
    }
}

static void every_recipe_reaches_a_child_and_a_peer_unchanged(void **state)
{
    (void)state;
    static struct settings child;
    static struct job received;
    for (const struct recipe *recipe = builtin_recipes; recipe->name; recipe++) {
        char flags[200];
        snprintf(flags, sizeof flags,
                 "--recipe %s --data \"caf\xe9\xee\xbe\x80\n --end-lr 0.30000000000000004", recipe->name);
        parse(COMMAND_TRAIN, flags);
        char **words = settings_to_flags(&settings, COMMAND_PS);
        int count = 0;
        while (words[count]) count++;
        assert_true(settings_parse(&child, COMMAND_PS, count, words, &err));
        char *sent = job_to_json(&child.job);
        assert_true(job_from_json(&received, sent, &err));
        assert_int_equal(job_digest(&received), job_digest(&settings.job));
        assert_string_equal(vision_of(&received)->data.path, vision_of(&settings.job)->data.path);
        assert_true(received.training.schedule.end_lr == 0.1 + 0.2);
        free(sent);
        free(words);
    }
}

static void a_job_from_outside_is_checked(void **state)
{
    (void)state;
    static const char *const refused[] = {"",
                                          "[]",
                                          "{\"batch\":\"0\"}",
                                          "{\"batch\":[]}",
                                          "{\"dir\":\"x\"}",
                                          "{\"novelty\":\"1\"}",
                                          "{\"optimizer\":\"7\"}",
                                          "{\"lr\":\"inf\"}"};
    for (size_t i = 0; i < COUNT_OF(refused); i++)
        assert_false(job_from_json(&settings.job, refused[i], &err));
    assert_true(job_from_json(&settings.job, "{}", &err));
    assert_int_equal(training->batch, 256);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(a_flag_beats_a_variable_which_beats_the_recipe),
        SCRATCH_TEST(a_stronger_source_displaces_what_it_contradicts),
        SCRATCH_TEST(switches_and_arguments_mix_freely),
        SCRATCH_TEST(bad_flags_name_cause_and_remedy),
        SCRATCH_TEST(all_roles_can_share_one_environment),
        SCRATCH_TEST(recipes_read_as_people_write_them),
        SCRATCH_TEST(bad_recipes_name_the_line),
        SCRATCH_TEST(every_recipe_reaches_a_child_and_a_peer_unchanged),
        SCRATCH_TEST(a_job_from_outside_is_checked),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
