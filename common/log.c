#include "common/log.h"

#include <stdarg.h>
#include <stdio.h>
#include <unistd.h>

#include "common/console.h"
#include "common/status_channel.h"

enum { MAX_TEXT = STATUS_TEXT_BYTES, ESCAPE_BYTES = 4 };

static char process_name[64] = "belfry";
static enum log_level least_level = LOG_INFO;

void log_set_name(const char *name)
{
    snprintf(process_name, sizeof process_name, "%s", name);
}

void log_set_level(enum log_level least)
{
    least_level = least;
}

void log_line(enum log_level level, const char *format, ...)
{
    static const char *const labels[] = {"", "", "warning: ", "error: "};
    static const enum status_kind kinds[] = {STATUS_DETAIL, STATUS_INFO, STATUS_WARNING, STATUS_ERROR};
    if (level < least_level) return;
    char text[MAX_TEXT];
    va_list args;
    va_start(args, format);
    vsnprintf(text, sizeof text, format, args);
    va_end(args);
    if (status_channel_send(kinds[level], text)) return;

    /* On a terminal the line replaces the progress bar, which redraws itself below. */
    char line[MAX_TEXT * ESCAPE_BYTES + 128];
    int length = sprintf(line, "%s", isatty(STDERR_FILENO) ? "\r\033[K" : "");
    /* A supervisor whose channel is full still reads standard error, and adds the name itself. */
    if (!status_channel_is_open()) length += sprintf(line + length, "%s: ", process_name);
    length += sprintf(line + length, "%s", labels[level]);
    for (const unsigned char *c = (const unsigned char *)text; *c; c++) {
        if (*c < ' ' || *c == 0x7f)
            length += sprintf(line + length, "\\x%02x", *c);
        else
            line[length++] = (char)*c;
    }
    line[length++] = '\n';
    console_write(STDERR_FILENO, line, (size_t)length);
}

int log_failure(const struct error *err)
{
    log_line(LOG_ERROR, "%s", err->message);
    return err->code == ERROR_NONE ? ERROR_FAILED : (int)err->code;
}
