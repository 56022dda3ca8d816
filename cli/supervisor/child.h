/* child.h: one process of a local cluster, which cannot outlive its parent. Use from the main thread. */
#pragma once
#include <stdbool.h>
#include <stddef.h>
#include <sys/types.h>

#include "common/error.h"
#include "common/status_channel.h"

enum { CHILD_NAME_BYTES = 32, CHILD_LINE_BYTES = 4096 };

struct child {
    char name[CHILD_NAME_BYTES];
    pid_t pid;                       /* 0 while it does not run. */
    int status_channel, stderr_pipe; /* Neither blocks; -1 when closed. */
    char unfinished_line[CHILD_LINE_BYTES];
    size_t unfinished_bytes;
};

struct child_handler {
    void (*on_record)(void *context, const struct status_record *record);
    void (*on_stderr_line)(void *context, const char *line);
    void *context;
};

/* Runs this very program again, in a process group of its own: the terminal's signals reach only the parent.
 */
bool child_start(struct child *child, char *const *argv, struct error *err);

/* Does nothing to a child that does not run. */
void child_signal(const struct child *child, int number);

/* Hands over the records and lines that the child has written so far. */
void child_read(struct child *child, const struct child_handler *handler);

/* Call once the child has been waited for: hands over the rest, and closes the channel and the pipe. */
void child_ended(struct child *child, const struct child_handler *handler);
