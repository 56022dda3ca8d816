/* help.h: the options in a command's help. Where they are many, --help shows only the common ones. */
#pragma once
#include "common/settings/settings.h"

#define HELP_ALL_TOPICS "all"

/* `topic` is HELP_ALL_TOPICS or names a group of options. With anything else, or NULL, the command's usual
 * help is printed. */
void help_print_options(enum command command, const char *topic);
