/* output.h: results on standard output. */
#pragma once
#include "common/error.h"

/* Prints a name that came from a file, with its control characters escaped. Returns the bytes printed. */
int print_text(const char *text);

/* Flushes standard output, and returns the exit status of a command that has so far `succeeded`. */
int finish_output(bool succeeded, struct error *err);
