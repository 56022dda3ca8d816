/* console.h: standard output and error for processes that must go on whether anybody reads them or not.
 * Ctrl-S, a stalled ssh and an unread pipe all block a write, so a thread does the writing. */
#pragma once
#include <stdbool.h>
#include <stddef.h>

/* Until this is called, writes block as usual. Call it once, before other threads start. */
void console_start(void);

/* Queues text for STDOUT_FILENO or STDERR_FILENO, from any thread. The text is written whole, or dropped
 * whole if the reader falls far behind; the oldest goes first, and a line says how many are missing. */
void console_write(int stream, const char *text, size_t bytes);
/* The same for standard output. Cuts very long text. */
void console_print(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* Whether so much waits for standard output that passing text, such as a progress bar, should be left out. */
bool console_is_behind(void);

/* Gives the readers some seconds to take what is queued. exit() calls this; call it before _exit(). */
void console_finish(void);
