#include "worker/cpu/norm_pass.h"

#include <assert.h>

enum { LEAST_PERIOD = 256 };

static struct norm_pass cut(const struct op *op)
{
    assert(op->layer->groups > 0);
    struct norm_pass pass = {.loops = op->device->loops,
                             .channels = op->layer->out.channels,
                             .floats = cpu_output_floats(op) / op->layer->groups};
    pass.pixels = pass.floats / pass.channels;
    pass.period = round_up(LEAST_PERIOD, pass.channels);
    pass.pieces = divide_up(pass.floats, pass.period * PIECE_PERIODS);
    return pass;
}

/* In periods of floats: four for the totals, which are doubles; five for the coefficients; and two for each
 * row of sums. An absorbed norm has a further row for each image; see take_pixels_back in norm_fused.c. */
size_t norm_pass_scratch_bytes(const struct op *op)
{
    struct norm_pass pass = cut(op);
    return round_up((4 + 5 + 2 * (pass.pieces + op->device->config.images)) * pass.period * sizeof(float),
                    DEVICE_ALIGNMENT);
}

struct norm_pass norm_pass_begin(const struct op *op, void *scratch)
{
    struct norm_pass pass = cut(op);
    pass.totals = scratch;
    pass.mean = (float *)scratch + 4 * pass.period;
    pass.scale = pass.mean + pass.period;
    pass.shift = pass.scale + pass.period;
    pass.slope = pass.shift + pass.period;
    pass.offset = pass.slope + pass.period;
    pass.sums = pass.offset + pass.period;
    pass.spare = (float *)scratch + norm_pass_scratch_bytes(op) / sizeof(float);
    return pass;
}

void norm_pass_repeat(const struct norm_pass *pass, float *values)
{
    for (size_t at = pass->channels; at < pass->period; at += pass->channels)
        memcpy(values + at, values, pass->channels * sizeof *values);
}

static struct float_range range_of(const struct norm_pass *pass, size_t piece)
{
    size_t length = pass->period * PIECE_PERIODS;
    return (struct float_range){piece * length, MIN_OF((piece + 1) * length, pass->floats), pass->period};
}

/* Pieces are summed from the tensor's end, which the layer before has just left in the cache. That in turn
 * leaves the tensor's start there for the second pass. */
static void sum_piece(const void *job, size_t from_end, int thread)
{
    (void)thread;
    const struct norm_pass *pass = job;
    size_t piece = pass->pieces - 1 - from_end;
    float *sums = memset(pass->sums + piece * 2 * pass->period, 0, 2 * pass->period * sizeof(float));
    if (pass->x)
        pass->loops->moments(range_of(pass, piece), pass->x, pass->mean, sums);
    else if (pass->reduction.g)
        pass->loops->reduce_storing(range_of(pass, piece), &pass->reduction, sums);
    else
        pass->loops->reduce(range_of(pass, piece), &pass->gradient, sums);
}

void norm_pass_total(const struct norm_pass *pass, size_t pieces)
{
    memset(pass->totals, 0, 2 * pass->channels * sizeof *pass->totals);
    for (size_t row = 0; row < 2 * pieces; row++) {
        double *totals = pass->totals + row % 2 * pass->channels;
        for (size_t at = row * pass->period; at < (row + 1) * pass->period; at += pass->channels)
            for (size_t c = 0; c < pass->channels; c++) totals[c] += pass->sums[at + c];
    }
}

void norm_pass_sum(const struct op *op, const struct norm_pass *pass)
{
    team_run(op->device->team, pass->pieces, sum_piece, pass);
    norm_pass_total(pass, pass->pieces);
}

static void affine_piece(const void *job, size_t piece, int thread)
{
    (void)thread;
    const struct norm_pass *pass = job;
    pass->loops->affine(range_of(pass, piece), &pass->affine);
}

void norm_pass_affine(const struct op *op, const struct norm_pass *pass)
{
    team_run(op->device->team, pass->pieces, affine_piece, pass);
}

static void gradient_piece(const void *job, size_t piece, int thread)
{
    (void)thread;
    const struct norm_pass *pass = job;
    pass->loops->norm_gradient(range_of(pass, piece), &pass->gradient);
}

void norm_pass_gradient(const struct op *op, const struct norm_pass *pass)
{
    team_run(op->device->team, pass->pieces, gradient_piece, pass);
}

size_t norm_pass_spare_bytes(const struct op *op)
{
    bool has_room = op->config.input_gradient[0] || op->config.input_gradient[1];
    return op->config.trains && !has_room ? cpu_output_floats(op) * sizeof(float) : 0;
}
