/* recipe.h: options as a YAML mapping, from a file or from those that the table has built in. */
#pragma once
#include "common/settings/settings.h"

/* An unknown name is a usage error that suggests the nearest. */
const struct recipe *recipe_find(const char *name, struct error *err);

/* Sets the options that `command` takes and no stronger source has set. A built-in name beats a file's. */
bool recipe_load(struct settings *settings, enum command command, const char *name, struct error *err);
bool recipe_parse(struct settings *settings, enum command command, const char *text, size_t bytes,
                  struct error *err);

/* The recipe that --recipe names, or NULL if it names none or a file. */
const struct recipe *settings_builtin_recipe(const struct settings *settings);
