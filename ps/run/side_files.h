/* side_files.h: a run folder's small text files, each replaced as a whole. Calls block. */
#pragma once
#include <jansson.h>
#include <stdint.h>

#include "common/error.h"

#define CHANGES_FILE "changes.jsonl"
#define STATUS_FILE "status.json"
#define TRACE_FILE "trace.json"

/* The logs, which grow line by line. */
#define METRICS_FILE "metrics.jsonl"
#define LOG_COPY_FILE "metrics-copy.jsonl" /* A server's copy of the chief's. */
#define MLPERF_FILE "mlperf.log"
#define EVENT_FILE_PREFIX "events.out.tfevents."
#define EVENT_FILE_JOB ".job-"
#define EVENT_FILE_SUFFIX ".belfry"
#define EVENT_FILE_PATTERN EVENT_FILE_PREFIX "*" EVENT_FILE_SUFFIX

#define SUPERSEDED_SUFFIX ".superseded" /* Of a file that a server has set aside. */

enum { MAX_SIDE_FILE_BYTES = 16 << 20 };

/* The caller frees `*text`, which is NULL if there is no such file. */
bool side_file_read(const char *folder, const char *name, char **text, struct error *err);
/* The caller releases `*value`, which is NULL if there is no such file, or it is not JSON. */
bool side_file_read_json(const char *folder, const char *name, json_t **value, struct error *err);

/* Whether there is surely no such file. A disk that fails to answer gives false. */
bool path_is_absent(const char *path);
bool side_file_is_absent(const char *folder, const char *name);

/* An empty text removes the file. Only a `durable` one is synced. */
bool side_file_write(const char *folder, const char *name, const char *text, bool durable, struct error *err);

/* The first digest under this key in JSON lines, such as the "job" that a log belongs to. 0 if there is none.
 */
uint64_t side_file_digest(const char *text, const char *key);
