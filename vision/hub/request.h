/* request.h: the two requests that fetch a file from the hub, through libcurl. */
#pragma once
#include <stdint.h>
#include <stdio.h>

#include "common/error.h"
#include "vision/hub/environment.h"

enum { SHA1_DIGITS = 40, SHA256_DIGITS = 64 };

/* The hub names a large file by its SHA-256, and a small one by git's hash of it, a SHA-1. */
struct hub_file {
    char commit[SHA1_DIGITS + 1];
    char hash[SHA256_DIGITS + 1];
    uint64_t bytes; /* 0 if the hub does not say. */
};

enum hub_answer {
    HUB_HAS_FILE,
    HUB_LACKS_FILE,
    HUB_REFUSES, /* It answers so for a model that does not exist, too. */
    HUB_FAILS,   /* Only this one fills `err`, with a cause and no remedy. */
};

/* `path` is what follows the endpoint. */
enum hub_answer hub_look_up(const struct hub_environment *environment, const char *path,
                            struct hub_file *file, struct error *err);

/* Writes the file to `stream`, which keeps its own errors. Shows a progress bar on a terminal. Fills `err`
 * with a cause and no remedy. */
bool hub_download(const struct hub_environment *environment, const char *path, const struct hub_file *file,
                  FILE *stream, struct error *err);

/* Whether the text is that many hexadecimal digits, in lower case. */
bool is_hash(const char *text, size_t digits);
