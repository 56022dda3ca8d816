/* job_json.h: what job_json.c offers this folder, beside the functions in settings.h. */
#pragma once
#include <jansson.h>

/* Parses a recorded job or its defaults. An option that the record lacks is newer than the record, and gets
 * the value that it had in 0.1.0 with this recipe. NULL if the text is no JSON object, or memory is short. */
json_t *job_record_parse(const char *record, const char *recipe);
