/* read.h: the bytes of a sample, or of a file that may be compressed. All of it may be used from any thread.
 */
#pragma once
#include "feeder/bytes.h"
#include "feeder/data/samples.h"
#include "feeder/outcome.h"

/* Up to `size` of a file's first bytes, inflated if it is compressed. Returns how many; 0 if it is
 * unreadable. */
size_t read_start(const char *path, uint8_t *to, size_t size, bool *compressed);

/* Puts the whole file, inflated if it is compressed, in source->memory. */
bool read_into_memory(struct data_source *source, struct error *err);

/* The image file that a sample holds, or an array's pixels; valid until `scratch` is used again.
 * FAILED may pass, and is worth another try. The error states the cause alone. */
enum outcome sample_read(const struct sample_set *set, const struct sample *sample, struct scratch *scratch,
                         struct bytes *bytes, struct error *err);

/* Likewise `size` bytes from `offset` within the sample, as they are stored. */
enum outcome sample_read_part(const struct sample_set *set, const struct sample *sample, size_t offset,
                              size_t size, struct scratch *scratch, struct bytes *bytes, struct error *err);

/* For a read that has FAILED `tries` times while the data is opened. Pauses, or gives up and completes the
 * error. */
bool read_again_after_pause(const struct sample_set *set, const struct sample *sample, int tries,
                            struct error *err);

/* Has the kernel start to fetch the sample. */
void sample_read_ahead(const struct sample_set *set, const struct sample *sample);
