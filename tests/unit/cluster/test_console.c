/* What a reader gets that has not read for a long time. */
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cmocka.h>

#include "common/console.h"
#include "common/log.h"

enum { LINES = 200000 };

static _Noreturn void flood(int stream)
{
    dup2(stream, STDOUT_FILENO);
    dup2(stream, STDERR_FILENO);
    console_start();
    for (int i = 0; i < LINES; i++) console_print("line %d\n", i);
    log_line(LOG_ERROR, "the last words");
    console_finish();
    _exit(0);
}

static void the_oldest_lines_are_dropped_whole_and_counted(void **state)
{
    (void)state;
    int ends[2], status = -1;
    assert_int_equal(pipe(ends), 0);
    pid_t child = fork();
    if (child == 0) flood(ends[1]);
    close(ends[1]);
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_int_equal(status, 0);

    FILE *reader = fdopen(ends[0], "r");
    char line[128] = "";
    long next = 0, kept = 0;
    while (fgets(line, sizeof line, reader) && next < LINES) {
        if (line[0] == '[') {
            next += strtol(line + 1, NULL, 10);
            continue;
        }
        char expected[32];
        snprintf(expected, sizeof expected, "line %ld\n", next++);
        assert_string_equal(line, expected);
        kept++;
    }
    assert_string_equal(line, "belfry: error: the last words\n");
    assert_in_range(kept, 1, LINES / 4);
    fclose(reader);
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_oldest_lines_are_dropped_whole_and_counted)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
