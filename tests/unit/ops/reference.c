/* Each function does both directions, so that a formula and its derivative stand side by side. */
#include "tests/unit/ops/reference.h"

#include <math.h>

#include "common/random.h"
#include "common/util.h"

struct walk {
    const struct reference *r;
    const struct layer *layer;
    bool backward;
    size_t count, channels, pixels; /* Of the output; pixels of one image. */
    const double *x, *dy;
    double *y, *dx;
};

static double *weights_of(const struct walk *w, int tensor)
{
    return w->r->weights + w->r->model->tensors[tensor].offset;
}

static double *gradient_of(const struct walk *w, int tensor)
{
    return w->r->gradient + w->r->model->tensors[tensor].offset;
}

/* Channel 0 of the input pixel at `tap` of an output pixel's window; -1 in the padding. */
static long window_index(const struct layer *layer, size_t out_pixel, size_t tap)
{
    struct window window = layer->window;
    size_t column = out_pixel % layer->out.width, row = out_pixel / layer->out.width % layer->out.height;
    long image = (long)(out_pixel / layer->out.width / layer->out.height);
    long in_row = (long)(row * window.stride + tap / window.size) - window.pad_before;
    long in_column = (long)(column * window.stride + tap % window.size) - window.pad_before;
    if (in_row < 0 || in_row >= layer->in.height || in_column < 0 || in_column >= layer->in.width) return -1;
    return ((image * layer->in.height + in_row) * layer->in.width + in_column) * layer->in.channels;
}

static void input(const struct walk *w)
{
    size_t size = w->pixels * w->channels;
    const uint8_t *pixels = w->r->tower.pixels + w->layer->view * w->count;
    for (size_t i = 0; i < w->count && !w->backward; i++) {
        size_t image = i / size, other = (w->r->images - 1 - image) * size + i % size;
        double share = w->r->training ? w->r->tower.mix[image] : 1;
        double pixel = share * pixels[i] + (1 - share) * pixels[other];
        w->y[i] = (pixel / 255 - w->r->mean[i % w->channels]) / w->r->std[i % w->channels];
    }
}

/* kernel[out channel][in channel of its group][tap] */
static void conv(const struct walk *w)
{
    size_t taps = (size_t)w->layer->window.size * w->layer->window.size;
    size_t group_in = w->layer->in.channels / w->layer->groups, group_out = w->channels / w->layer->groups;
    const double *kernel = weights_of(w, w->layer->weight);
    double *kernel_gradient = gradient_of(w, w->layer->weight);
    for (size_t i = 0; i < w->count; i++) {
        size_t k = i % w->channels;
        for (size_t tap = 0; tap < taps; tap++) {
            long pixel = window_index(w->layer, i / w->channels, tap);
            for (size_t c = 0; pixel >= 0 && c < group_in; c++) {
                size_t at = (size_t)pixel + k / group_out * group_in + c,
                       weight = (k * group_in + c) * taps + tap;
                if (w->backward) {
                    w->dx[at] += w->dy[i] * kernel[weight];
                    kernel_gradient[weight] += w->dy[i] * w->x[at];
                } else {
                    w->y[i] += w->x[at] * kernel[weight];
                }
            }
        }
    }
}

static void add_input(const struct walk *w, int index)
{
    for (size_t i = 0; w->layer->inputs[index] != NONE && i < w->count; i++) {
        if (w->backward)
            w->r->input_gradient[index][i] += w->dy[i];
        else
            w->y[i] += w->r->input[index][i];
    }
}

static void add_bias(const struct walk *w)
{
    for (size_t i = 0; w->layer->bias != NONE && i < w->count; i++) {
        if (w->backward)
            gradient_of(w, w->layer->bias)[i % w->channels] += w->dy[i];
        else
            w->y[i] += weights_of(w, w->layer->bias)[i % w->channels];
    }
}

/* One channel of one sub-batch: every `channels`-th value of [first, end). */
struct column {
    size_t channel, first, end;
    double count;
};

static void norm_statistics(const struct walk *w, struct column column, double *mean, double *variance)
{
    size_t c = column.channel;
    *mean = weights_of(w, w->layer->mean)[c];
    *variance = weights_of(w, w->layer->variance)[c];
    if (w->r->running_statistics) return;
    double n = column.count;
    *mean = *variance = 0;
    for (size_t i = column.first; i < column.end; i += w->channels) *mean += w->x[i] / n;
    for (size_t i = column.first; i < column.end; i += w->channels)
        *variance += (w->x[i] - *mean) * (w->x[i] - *mean) / n;
    if (w->backward) return;
    gradient_of(w, w->layer->mean)[c] += *mean / w->layer->groups;
    gradient_of(w, w->layer->variance)[c] += *variance * n / (n - 1) / w->layer->groups;
}

static void norm_column(const struct walk *w, struct column column)
{
    double mean, variance;
    norm_statistics(w, column, &mean, &variance);
    double deviation = sqrt(variance + w->layer->epsilon),
           scale = weights_of(w, w->layer->weight)[column.channel];
    if (!w->backward) {
        for (size_t i = column.first; i < column.end; i += w->channels)
            w->y[i] = (w->x[i] - mean) / deviation * scale;
        return;
    }
    double sum = 0, product = 0;
    for (size_t i = column.first; i < column.end; i += w->channels) {
        sum += w->dy[i];
        product += w->dy[i] * (w->x[i] - mean) / deviation;
    }
    gradient_of(w, w->layer->weight)[column.channel] += product;
    for (size_t i = column.first; i < column.end; i += w->channels) {
        double through_statistics = (sum + (w->x[i] - mean) / deviation * product) / column.count;
        w->dx[i] += (w->dy[i] - (w->r->running_statistics ? 0 : through_statistics)) * scale / deviation;
    }
}

static void norm(const struct walk *w)
{
    size_t size = w->count / w->layer->groups;
    for (size_t first = 0; first < w->count; first += size)
        for (size_t c = 0; c < w->channels; c++)
            norm_column(w, (struct column){c, first + c, first + size, (double)size / (double)w->channels});
    add_bias(w);
    add_input(w, 1);
}

static void bias(const struct walk *w)
{
    add_input(w, 0);
    add_bias(w);
}

/* y[to] += factor * x[from], or its derivative. */
static void carry(const struct walk *w, size_t to, size_t from, double factor)
{
    if (w->backward)
        w->dx[from] += w->dy[to] * factor;
    else
        w->y[to] += w->x[from] * factor;
}

static void max_pool(const struct walk *w)
{
    for (size_t i = 0; i < w->count; i++) {
        long best = -1;
        for (size_t tap = 0; tap < (size_t)w->layer->window.size * w->layer->window.size; tap++) {
            long pixel = window_index(w->layer, i / w->channels, tap), at = pixel + (long)(i % w->channels);
            if (pixel >= 0 && (best < 0 || w->x[at] > w->x[best])) best = at;
        }
        carry(w, i, (size_t)best, 1);
    }
}

static void global_pool(const struct walk *w)
{
    size_t size = activation_count(1, w->layer->in);
    for (size_t i = 0; i < w->r->images * size; i++)
        carry(w, i / size * w->channels + i % w->channels, i, (double)w->channels / (double)size);
}

static void linear(const struct walk *w)
{
    size_t in = w->layer->in.channels;
    for (size_t i = 0; i < w->count; i++) {
        for (size_t c = 0; c < in; c++) {
            size_t weight = i % w->channels * in + c, from = i / w->channels * in + c;
            carry(w, i, from, weights_of(w, w->layer->weight)[weight]);
            if (w->backward) gradient_of(w, w->layer->weight)[weight] += w->dy[i] * w->x[from];
        }
    }
    add_bias(w);
}

static void add(const struct walk *w)
{
    add_input(w, 0);
    add_input(w, 1);
}

static void gate(const struct walk *w)
{
    for (size_t i = 0; i < w->count; i++) {
        size_t at = i / (w->pixels * w->channels) * w->channels + i % w->channels;
        double sigmoid = 1 / (1 + exp(-w->r->input[2][at]));
        carry(w, i, i, sigmoid);
        if (w->backward) w->r->input_gradient[2][at] += w->dy[i] * w->x[i] * sigmoid * (1 - sigmoid);
    }
    add_input(w, 1);
}

static void subsample(const struct walk *w)
{
    size_t in = w->layer->in.channels, before = (w->channels - in) / 2;
    for (size_t pixel = 0; pixel < w->r->images * w->pixels; pixel++)
        for (size_t c = 0; c < in; c++)
            carry(w, pixel * w->channels + before + c, (size_t)window_index(w->layer, pixel, 0) + c, 1);
}

static void dropout(const struct walk *w)
{
    double rate = w->r->training ? w->layer->drop_rate : 0;
    uint64_t key = w->r->tower.constants->dropout_key + (uint64_t)w->r->layer;
    for (size_t i = 0; i < w->count; i++)
        if ((double)(random_at(key, i) >> 40) >= rate * 0x1p24) carry(w, i, i, 1 / (1 - rate));
}

static double target(const struct walk *w, size_t image, int32_t class_index)
{
    const struct tower_data *tower = &w->r->tower;
    double own = tower->labels[image] == class_index;
    if (!w->r->training) return own;
    double other = tower->labels[w->r->images - 1 - image] == class_index;
    double mixed = tower->mix[image] * own + (1.0 - tower->mix[image]) * other;
    double smoothing = tower->constants->label_smoothing;
    return (1 - smoothing) * mixed + smoothing / w->layer->in.channels;
}

static void image_loss(const struct walk *w, size_t image, double *metrics)
{
    int32_t classes = (int32_t)w->layer->in.channels, label = w->r->tower.labels[image], ahead = 0;
    const double *logits = w->x + image * (size_t)classes;
    double sum = 0;
    for (int32_t c = 0; c < classes; c++) sum += exp(logits[c]);
    for (int32_t c = 0; c < classes; c++) {
        double probability = exp(logits[c]) / sum;
        if (w->backward)
            w->dx[image * (size_t)classes + (size_t)c] +=
                (probability - target(w, image, c)) * w->r->tower.constants->gradient_scale;
        metrics[METRIC_LOSS] -= target(w, image, c) * log(probability);
        ahead += logits[c] > logits[label] || (logits[c] == logits[label] && c < label);
    }
    metrics[METRIC_CORRECT1] += ahead < 1;
    metrics[METRIC_CORRECT5] += ahead < 5;
    metrics[METRIC_SAMPLES] += 1;
}

static void loss(const struct walk *w)
{
    double *metrics = gradient_of(w, w->r->model->tensor_count - 1);
    memset(metrics, 0, METRIC_COUNT * sizeof *metrics);
    for (size_t image = 0; image < w->r->images; image++)
        if (w->r->tower.labels[image] >= 0) image_loss(w, image, metrics);
}

static double dot(const double *a, const double *b, size_t count)
{
    double sum = 0;
    for (size_t i = 0; i < count; i++) sum += a[i] * b[i];
    return sum;
}

static void unit(const struct walk *w)
{
    for (size_t i = 0; i < w->count; i++) {
        size_t row = i - i % w->channels;
        double length = sqrt(dot(w->x + row, w->x + row, w->channels));
        carry(w, i, i, 1 / length);
        if (w->backward) w->dx[i] -= w->x[i] * dot(w->x + row, w->dy + row, w->channels) / pow(length, 3);
    }
}

static void image_contrast(const struct walk *w, size_t image, const double *key, double *metrics)
{
    size_t count = w->layer->in.channels, ahead = 0;
    const double *products = w->x + image * count;
    double temperature = w->layer->temperature, scale = w->r->tower.constants->gradient_scale / temperature;
    double positive = dot(w->r->input[1] + image * KEY_FLOATS, key, KEY_FLOATS),
           sum = exp(positive / temperature);
    for (size_t i = 0; i < count; i++) sum += exp(products[i] / temperature);
    for (size_t i = 0; i < count; i++) {
        ahead += products[i] > positive;
        if (w->backward) w->dx[image * count + i] += exp(products[i] / temperature) / sum * scale;
    }
    double probability = exp(positive / temperature) / sum;
    for (size_t i = 0; w->backward && i < KEY_FLOATS; i++)
        w->r->input_gradient[1][image * KEY_FLOATS + i] += (probability - 1) * key[i] * scale;
    metrics[METRIC_LOSS] -= log(probability);
    metrics[METRIC_CORRECT1] += ahead < 1;
    metrics[METRIC_CORRECT5] += ahead < 5;
    metrics[METRIC_SAMPLES] += 1;
}

/* The keys are dealt out to the sub-batches like cards. */
static void contrast(const struct walk *w)
{
    double *metrics = gradient_of(w, w->r->model->tensor_count - 1);
    memset(metrics, 0, METRIC_COUNT * sizeof *metrics);
    const double *key = w->r->input[2];
    for (size_t hand = 0; hand < w->layer->groups; hand++) {
        for (size_t image = hand; image < w->r->images; image += w->layer->groups, key += KEY_FLOATS) {
            image_contrast(w, image, key, metrics);
            memcpy(metrics + METRICS_KEYS + (w->r->tower.constants->first_image + image) * KEY_FLOATS, key,
                   KEY_FLOATS * sizeof *key);
        }
    }
}

static void (*const functions[LAYER_KIND_COUNT])(const struct walk *) = {
    [LAYER_INPUT] = input,         [LAYER_CONV] = conv,         [LAYER_NORM] = norm,
    [LAYER_BIAS] = bias,           [LAYER_MAX_POOL] = max_pool, [LAYER_GLOBAL_POOL] = global_pool,
    [LAYER_LINEAR] = linear,       [LAYER_ADD] = add,           [LAYER_GATE] = gate,
    [LAYER_SUBSAMPLE] = subsample, [LAYER_DROPOUT] = dropout,   [LAYER_LOSS] = loss,
    [LAYER_UNIT] = unit,           [LAYER_CONTRAST] = contrast,
};

static struct walk begin_walk(const struct reference *r, bool backward)
{
    const struct layer *layer = &r->model->layers[r->layer];
    return (struct walk){.r = r,
                         .layer = layer,
                         .backward = backward,
                         .count = activation_count(r->images, layer->out),
                         .channels = layer->out.channels,
                         .pixels = (size_t)layer->out.height * layer->out.width,
                         .x = r->input[0],
                         .dy = r->output_gradient,
                         .y = r->output,
                         .dx = r->input_gradient[0]};
}

void reference_forward(const struct reference *r)
{
    struct walk w = begin_walk(r, false);
    for (size_t i = 0; i < w.count; i++) r->output[i] = 0;
    functions[w.layer->kind](&w);
    for (size_t i = 0; w.layer->relu && i < w.count; i++) r->output[i] = fmax(r->output[i], 0);
}

void reference_backward(const struct reference *r)
{
    struct walk w = begin_walk(r, true);
    for (size_t i = 0; w.layer->relu && i < w.count; i++)
        if (r->output[i] <= 0) r->output_gradient[i] = 0;
    functions[w.layer->kind](&w);
}
