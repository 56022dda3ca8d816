/* status_file.h: the status that a chief keeps in its run's folder, as other commands read it. */
#pragma once
#include <jansson.h>
#include <stdbool.h>

#include "common/error.h"

/* The run folder's status, with the state "gone" if its chief has stopped renewing it. NULL on failure. */
json_t *status_file_read(const char *run, struct error *err);
/* For a folder where no chief is at work: if it lists an heir, says in `err` where the job may be instead. */
bool status_name_heir(const char *run, struct error *err);
bool status_has_ended(const json_t *status);
bool status_is_live(const json_t *status);
