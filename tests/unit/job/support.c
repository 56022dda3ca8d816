#include "tests/unit/job/support.h"

#include <ftw.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "common/util.h"
#include "vision/task/first_weights.h"

void assert_contains_at(const char *text, const char *part, const char *file, int line)
{
    if (!strstr(text, part)) fail_msg("%s:%d: \"%s\" lacks \"%s\"", file, line, text, part);
}

bool parse_flags(struct settings *settings, enum command command, const char *flags, struct error *err)
{
    static char text[1024];
    static char *words[64];
    int count = 0;
    copy_text(text, sizeof text, flags);
    for (char *word = strtok(text, " "); word; word = strtok(NULL, " ")) words[count++] = word;
    return settings_parse(settings, command, count, words, err);
}

struct image_data_info data_info_of(uint64_t train_samples)
{
    static char *names[] = {"cat", "d\xc3\xb6g", "latin-\xe9", "\"quoted\"\n"};
    return (struct image_data_info){.train_samples = train_samples,
                                    .val_samples = 20,
                                    .fingerprint = UINT64_MAX - 1,
                                    .class_count = COUNT_OF(names),
                                    .class_names = names};
}

struct plan *try_plan(const char *flags, uint64_t train_samples, struct error *err)
{
    static struct settings settings;
    struct image_data_info data_info = data_info_of(train_samples);
    if (!parse_flags(&settings, COMMAND_TRAIN, flags, err) || !settings_adopt_weights(&settings, err))
        return NULL;
    return plan_create(&settings.job, &data_info, err);
}

struct plan *plan_of(const char *flags)
{
    struct error err;
    struct plan *plan = try_plan(flags, 80, &err);
    if (plan) return plan;
    fail_msg("%s", err.message);
    abort();
}

int enter_scratch_folder(void **state)
{
    char *path = NULL;
    settings_clear_variables();
    if (asprintf(&path, "%s/belfry-test-XXXXXX", getenv("TMPDIR") ? getenv("TMPDIR") : "/tmp") < 0) return -1;
    *state = path;
    return mkdtemp(path) ? chdir(path) : -1;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *position)
{
    (void)status, (void)type, (void)position;
    return remove(path);
}

int leave_scratch_folder(void **state)
{
    int failed = chdir("/") || nftw(*state, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
    free(*state);
    return failed;
}

void write_file(const char *path, const void *content, size_t bytes)
{
    FILE *file = fopen(path, "wb");
    assert_non_null(file);
    assert_int_equal(fwrite(content, 1, bytes, file), bytes);
    fclose(file);
}

char *read_file(const char *path, size_t *bytes)
{
    struct stat status;
    assert_int_equal(stat(path, &status), 0);
    char *content = calloc((size_t)status.st_size + 1, 1);
    FILE *file = fopen(path, "rb");
    assert_int_equal(fread(content, 1, (size_t)status.st_size, file), status.st_size);
    fclose(file);
    if (bytes) *bytes = (size_t)status.st_size;
    return content;
}
