#include <stdio.h>
#include <unistd.h>

#include "common/net/endpoint.h"
#include "common/net/key.h"
#include "common/util.h"
#include "tests/unit/job/support.h"

static void an_address_replaces_only_what_it_names(void **state)
{
    (void)state;
    const char *const cases[][2] = {
        {"node7:9000", "node7:9000"}, {"node7", "node7:1"},         {":9000", "old:9000"},
        {"9000", "old:9000"},         {"[::1]:9000", "[::1]:9000"}, {"[::1]", "[::1]:1"},
        {"*:0", "0.0.0.0:0"},         {"tcp://node7:9", "node7:9"}, {"", "old:1"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct address address = {.host = "old", .port = 1};
        struct error err;
        char text[64];
        assert_true(address_parse(&address, cases[i][0], "join", &err));
        address_format(&address, text, sizeof text);
        assert_string_equal(text, cases[i][1]);
    }
}

static void what_is_no_address_is_refused(void **state)
{
    (void)state;
    const char *const cases[] = {"host:",    "host:65536", "host:-1", "host:9x",
                                 "::1:9000", "a b:1",      "runs/x",  "host:99999999999999999999999"};
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct address address = {0};
        struct error err;
        assert_false(address_parse(&address, cases[i], "join", &err));
        assert_int_equal(err.code, ERROR_USAGE);
    }
}

static void a_key_survives_an_editor_and_is_never_replaced(void **state)
{
    (void)state;
    const char *path = "key";
    char line[128];
    struct error err;
    struct key original;
    struct key again;
    assert_true(key_generate(path, &err));
    assert_true(key_load(&original, path, &err));
    assert_false(key_generate(path, &err));

    FILE *file = fopen(path, "r+e");
    assert_int_equal(fscanf(file, "%127s", line), 1);
    rewind(file);
    fprintf(file, "\xef\xbb\xbf  %s \r\n\r\n", line);
    fclose(file);
    assert_true(key_load(&again, path, &err));
    assert_memory_equal(&original, &again, sizeof again);

    assert_int_equal(truncate(path, 40), 0);
    assert_false(key_load(&again, path, &err));
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(an_address_replaces_only_what_it_names),
                                       cmocka_unit_test(what_is_no_address_is_refused),
                                       SCRATCH_TEST(a_key_survives_an_editor_and_is_never_replaced)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
