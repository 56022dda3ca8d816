/* band.h: walks a dense convolution through a tower in bands, each of which fits the cache.
 *
 * A band is some rows of one image's output, or some whole images. The layers before and after the
 * convolution do their share of the work on a band while it is there; see fusion.h. Meanwhile the next band
 * is fetched. The method gets its operands with their padding in place, so its loops meet no edges.
 *
 * Threads share the work in one of two ways, with the same bits. Usually each takes a range of bands. But
 * every range of backward sums a kernel's gradient of its own, so a large kernel allows only few. If those
 * are too few for the threads, they take the bands in turn and share the pieces of each. */
#pragma once
#include "worker/cpu/simd/kernel.h"

struct band {
    size_t first_image, images;
    size_t first_row, rows;       /* Of the output. */
    size_t first_in_row, in_rows; /* Those of the input that belong to this band and no other. */
};

/* A rectangle of an image, which may reach into the padding. Its pixels are `stride` apart both ways, which
 * only a view in strips allows. */
struct extent {
    long top, left;
    size_t rows, columns, stride;
};

/* A product that takes a few channels from each of many wide pixels touches more pages than the processor
 * keeps track of. So pixels of up to this many channels can be cut into strips, each of which lies by itself.
 */
enum { MOST_CHANNELS_IN_STRIPS = 4096 };

/* Where such a rectangle lies in memory, for successive images. Steps are in floats. */
struct view {
    const float *first; /* Its top left pixel. */
    size_t image_step, row_step, pixel_step;
    size_t strip_step; /* STRIP_CHANNELS where pixels are whole. */
};

/* The first member of a method's own structure. The method sets all but `ranges`, then calls bands_plan. */
struct banded_convolution {
    struct convolution base;
    size_t band_images, band_rows; /* With several images, a band has all their rows. */
    bool has_large_kernel;         /* It does not stay in the cache from band to band. */
    bool has_large_bands;          /* Room for one is all that can be spared, so threads always share them. */
    size_t band_floats, piece_floats; /* The method's room for each band and each piece that is under way. */
    size_t ranges;                    /* Of images, each of which sums a part of the kernel's gradient. */
};

/* One band of one pass. */
struct band_work {
    const struct banded_convolution *conv;
    const struct convolution_data *data;
    bool backward;
    struct band band;
    float *room;
    float *part; /* Backward: the range's part of the kernel's gradient. */
    bool begins_range, ends_range;
    struct fetcher *next_band; /* Not yet spread. Empty if a large kernel fills the cache. */
    int thread;                /* NONE if the band is shared. */
};

typedef void band_function(const struct band_work *);
/* `room` has piece_floats. */
typedef void band_piece_function(const void *job, size_t piece, float *room);

/* Sets band_rows and band_images. The output is counted in squares of `side` pixels a side. A band has at
 * most `most` of them, or one row of them. */
void bands_choose(struct banded_convolution *conv, size_t side, size_t most);
/* Sets the ranges, and what a convolution must tell its neighbours and the memory plan. */
void bands_plan(struct banded_convolution *conv);
/* For sizing rooms: no band has more rows of either kind, or more images. */
struct band bands_largest(const struct banded_convolution *conv);

void bands_forward(const struct convolution *base, const struct convolution_data *data,
                   band_function *function);
/* Returns the ranges' parts of the kernel's gradient, one after another. */
float *bands_backward(const struct convolution *base, const struct convolution_data *data,
                      band_function *function);
/* Runs pieces of the band's work that are independent of each other. */
void band_run(const struct band_work *work, size_t pieces, band_piece_function *function, const void *job);

/* Where the rectangle will be found for the band's images: in the tensor itself if possible, and otherwise
 * in `room`. */
struct view band_view_x(const struct band_work *work, struct extent extent, bool in_strips,
                        const float *room);
struct view band_view_dy(const struct band_work *work, struct extent extent, bool in_strips,
                         const float *room);
/* Makes the rectangle of one image, counted from the band's first, ready at `view.first`. Forward must call
 * band_fill_x once for each image. */
void band_fill_x(const struct band_work *work, size_t image, struct extent extent, struct view view);
void band_fill_dy(const struct band_work *work, size_t image, struct extent extent, struct view view);

static inline struct view whole_view(const float *first, struct shape shape)
{
    return (struct view){first, shape_floats(shape), (size_t)shape.width * shape.channels, shape.channels,
                         STRIP_CHANNELS};
}

static inline struct view view_of_image(struct view view, size_t image)
{
    view.first += image * view.image_step;
    return view;
}

static inline bool view_is_in_strips(struct view view)
{
    return view.strip_step != STRIP_CHANNELS;
}

static inline size_t extent_pixels(struct extent extent)
{
    return extent.rows * extent.columns;
}

/* The first pixel of the band's own rows in one of its images, numbered through the tower. */
static inline size_t band_out_pixel(const struct convolution_shape *shape, struct band band, size_t image)
{
    return ((band.first_image + image) * shape->out.height + band.first_row) * shape->out.width;
}

static inline size_t band_in_pixel(const struct convolution_shape *shape, struct band band, size_t image)
{
    return ((band.first_image + image) * shape->in.height + band.first_in_row) * shape->in.width;
}
