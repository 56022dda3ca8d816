/* build.h: tells this build from others. */
#pragma once

/* The version and a digest of the source code, such as "0.2.0+1a2b3c4d5e6f". Hosts that compile the same
 * source have the same. cmake/name_build.cmake writes it. */
extern const char build_name[];
