/* resize.h: cropping, antialiased resizing, padding and mirroring in one go, with Pillow's filters.
 * The sums are integers, so every processor gives the same bytes. */
#pragma once
#include "feeder/image/pixels.h"
#include "vision/options/data.h"

/* Source pixels [first, first + length) are resized to `scaled` pixels, of which [offset, offset + count)
 * are kept. Those that lie outside come out black. */
struct axis {
    uint32_t first, length;
    int64_t scaled, offset;
    uint32_t count;
};

struct view {
    struct axis x, y;
    bool mirrored;
};

enum { WEIGHT_BITS = 14, COLUMN_TAP_GROUP = 4, ROW_TAP_GROUP = 2 };

/* Output i is the sum over t < width of weights[i * width + t] * input[starts[i] + t].
 * `width` is a whole number of groups; a tap that it pushes past the input has weight 0. */
struct taps {
    uint32_t count, width;
    uint32_t *starts;
    int16_t *weights;
    struct scratch memory;
};

/* One thread's memory. A zeroed one is ready. */
struct resizer {
    struct view view;
    struct taps columns, rows;
    struct scratch between;
    bool portable; /* Leaves the vector code out, so that tests can compare the two. */
};

/* Tells which source pixels the view depends on. That is never none. */
bool resize_prepare(struct resizer *resizer, const struct view *view, enum interpolation filter,
                    struct rect *needed, struct error *err);

/* `needed` are the pixels that resize_prepare asked for. `to` is packed, and needs no slack. */
void resize_run(struct resizer *resizer, struct pixels needed, uint8_t *to);

void resizer_free(struct resizer *resizer);
