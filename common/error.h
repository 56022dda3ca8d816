/* error.h: how a failure travels up to the one place that prints it. Reporting never allocates. */
#pragma once
#include <stdbool.h>

/* The values are the process's exit statuses. */
enum error_code { ERROR_NONE = 0, ERROR_FAILED = 1, ERROR_USAGE = 2 };

struct error {
    enum error_code code;
    char message[1024]; /* One line: the cause, a semicolon, the remedy. */
};

void error_format(struct error *err, enum error_code code, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
void error_prefix(struct error *err, const char *format, ...) __attribute__((format(printf, 2, 3)));

/* A function, so that discarding the macros' value below draws no warning. */
static inline bool error_raised(void)
{
    return false;
}

/* Each evaluates to false, visibly to the analysers: `return error_fail(err, ...);`. */
#define error_fail(err, ...) (error_format(err, ERROR_FAILED, __VA_ARGS__), error_raised())
#define error_usage(err, ...) (error_format(err, ERROR_USAGE, __VA_ARGS__), error_raised())
/* Puts "context: " before the message. */
#define error_wrap(err, ...) (error_prefix(err, __VA_ARGS__), error_raised())
