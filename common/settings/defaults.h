/* defaults.h: lets a run keep the defaults that it began with, when a later build has others.
 *
 * A job's defaults are the values that its options have before the user gives any: the table's, and those of
 * a built-in recipe. Checkpoints record them, as a JSON object of strings with the recipe's name in "recipe".
 */
#pragma once
#include "common/settings/settings.h"

/* Gives each option that the user has left alone the default that `recorded` has for it. That is NULL for a
 * new run, and is ignored if it names another recipe. Returns the record for the run's next checkpoints,
 * which the caller frees; NULL when memory is short. */
char *defaults_keep(struct settings *settings, const char *recorded);
/* Changes the settings in the same way, and logs nothing. False when memory is short. */
bool defaults_try(struct settings *settings, const char *recorded);
