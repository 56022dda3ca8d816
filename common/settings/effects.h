/* effects.h: options that mean nothing beside the others, by `only_with`, `needs` and `refines` in option.h.
 * Private to this folder. */
#pragma once
#include "common/settings/settings.h"

/* Resets those that were given, so that they are no part of the job. */
void settings_drop_ineffective(struct settings *settings);
