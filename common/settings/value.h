/* value.h: one option's value, from text and to text. `field` points at it inside the settings. */
#pragma once
#include "common/error.h"
#include "common/settings/option.h"

/* Leaves the field alone on failure. The message starts with a verb, for the option's name to go before. */
bool value_parse(const struct option *option, const char *text, void *field, struct error *err);
void value_reset(const struct option *option, void *field);

/* The shortest text that parses to the same value. */
void value_format(const struct option *option, const void *field, char text[OPTION_TEXT_BYTES]);
void value_format_initial(const struct option *option, char text[OPTION_TEXT_BYTES]);
/* What to write after the flag: "N" or "fp32|bf16". Empty for a switch. */
void value_format_placeholder(const struct option *option, char text[OPTION_TEXT_BYTES]);

bool value_parse_bool(const char *text, bool *value);
/* Reads one finite number and the spaces around it, and moves `cursor` past them. */
bool value_take_real(const char **cursor, double *value);
