/* Holds for every row, whoever adds it. With --print, writes the reference page instead. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "common/settings/table.h"
#include "tests/unit/job/support.h"

static void every_row_is_well_formed(void **state)
{
    (void)state;
    assert_null(table_row(MAX_OPTIONS));
    const struct option *option = NULL;
    for (size_t row = 0; (option = table_row(row)); row++) {
        if (table_find(option->name) != option) fail_msg("--%s is in the table twice", option->name);
        assert_non_null(option->help);
        assert_true(option->type == OPTION_BOOL || option->value_name || option->choices);
        assert_true(!option->rival || table_find(option->rival));
        bool in_job = option->offset - SETTING(job) < sizeof(struct job);
        assert_int_equal(in_job, option->role != OPTION_LOCAL);

        struct option unbounded = *option;
        unbounded.min = -INFINITY;
        unbounded.max = INFINITY;
        _Alignas(max_align_t) char field[OPTION_TEXT_BYTES];
        struct error err;
        if (option->initial && !value_parse(&unbounded, option->initial, field, &err))
            fail_msg("--%s %s", option->name, err.message);
    }
}

static void the_reference_page_is_current(void **state)
{
    (void)state;
    char *expected = NULL;
    size_t bytes = 0;
    FILE *out = open_memstream(&expected, &bytes);
    settings_print_reference(out);
    fclose(out);
    char *actual = read_file(BELFRY_SOURCE_DIR "/docs/options.md", NULL);
    if (strcmp(actual, expected) != 0)
        fail_msg("run: build/tests/test_option_table --print > docs/options.md");
    free(actual);
    free(expected);
}

static void help_lists_only_what_the_command_takes(void **state)
{
    (void)state;
    char *help = NULL;
    size_t bytes = 0;
    FILE *out = open_memstream(&help, &bytes);
    settings_print_help(out, COMMAND_WORKER);
    fclose(out);
    assert_contains(help, "--join HOST:PORT");
    assert_contains(help, "(default: auto)");
    assert_null(strstr(help, "--momentum"));
    free(help);
}

int main(int argc, char **argv)
{
    if (argc == 2 && strcmp(argv[1], "--print") == 0) {
        settings_print_reference(stdout);
        return 0;
    }
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_row_is_well_formed),
        cmocka_unit_test(the_reference_page_is_current),
        cmocka_unit_test(help_lists_only_what_the_command_takes),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
