/* outcome.h: how work on one image can end. */
#pragma once
#include "common/error.h"

/* Only a fault of the image's own bytes is DAMAGED: every feeder finds it alike, so the image may be
 * replaced. A fault of this host, such as a lack of memory or of a library, is FAILED. Both come with an
 * error. */
enum outcome { OUTCOME_OK, OUTCOME_DAMAGED, OUTCOME_FAILED };

#define outcome_damaged(err, ...) (error_format(err, ERROR_FAILED, __VA_ARGS__), OUTCOME_DAMAGED)
#define outcome_failed(err, ...) (error_format(err, ERROR_FAILED, __VA_ARGS__), OUTCOME_FAILED)
