/* child.h: one process of a local cluster, which cannot outlive its parent. Use from the main thread. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

#include "common/error.h"

enum { CHILD_NAME_BYTES = 32, CHILD_LINE_BYTES = 4096 };

struct child {
    char name[CHILD_NAME_BYTES];
    pid_t pid;    /* 0 while it does not run. */
    int log_pipe; /* Its standard error, without blocking; -1 when closed. */
    char unfinished_line[CHILD_LINE_BYTES];
    size_t unfinished_bytes;
};

typedef void child_line_callback(void *context, const char *line);

/* Runs this very program again, in a process group of its own: the terminal's signals reach only the parent.
 */
bool child_start(struct child *child, char *const *argv, struct error *err);

/* Does nothing to a child that does not run. */
void child_signal(const struct child *child, int number);

/* Hands over the lines that the child has written so far. */
void child_read_lines(struct child *child, child_line_callback *callback, void *context);

/* Call once the child has been waited for: hands over its last lines and closes the pipe. */
void child_ended(struct child *child, child_line_callback *callback, void *context);
