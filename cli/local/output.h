/* output.h: results on standard output. */
#pragma once

/* Prints a name that came from a file, with its control characters escaped. Returns the bytes printed. */
int print_text(const char *text);
