/* version.h: `belfry --version`. */
#pragma once

/* The release, then a line for each backend: what it would compute with on this host, or why it cannot. */
void print_version(void);
