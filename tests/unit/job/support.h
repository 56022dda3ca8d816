/* support.h: jobs from one line of flags, and scratch folders, for the unit tests. */
#pragma once
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "vision/plan.h"

#define TINY_JOB "--model resnet8 --data photos --batch 8 --towers 2 --image-size 8 "

#define assert_contains(text, part) assert_contains_at(text, part, __FILE__, __LINE__)
void assert_contains_at(const char *text, const char *part, const char *file, int line);

/* Splits `flags` at spaces. Arguments stay valid until the next call. */
bool parse_flags(struct settings *settings, enum command command, const char *flags, struct error *err);

/* Of four classes and 20 validation images; it owns nothing. */
struct image_data_info data_info_of(uint64_t train_samples);
/* NULL and `err` if the flags or the plan are refused. */
struct plan *try_plan(const char *flags, uint64_t train_samples, struct error *err);
/* With 80 training images, so 10 steps to TINY_JOB's epoch. Fails the test if refused. */
struct plan *plan_of(const char *flags);

/* A fixture that runs the test in an empty working folder, and without BELFRY_* variables. */
int enter_scratch_folder(void **state);
int leave_scratch_folder(void **state);
#define SCRATCH_TEST(test) cmocka_unit_test_setup_teardown(test, enter_scratch_folder, leave_scratch_folder)

void write_file(const char *path, const void *content, size_t bytes);
/* Terminated. The caller frees it. `bytes` may be NULL. */
char *read_file(const char *path, size_t *bytes);
