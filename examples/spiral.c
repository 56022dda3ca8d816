/* Trains a small network on Belfry's servers to tell the two arms of a spiral apart.
 *
 *     cc spiral.c -o spiral $(pkg-config --cflags --libs belfry) -lm
 *     belfry ps --dir runs/spiral &
 *     ./spiral --join localhost --steps 2000 --batch 256 --towers 8 --optimizer adam --lr 0.02
 *
 * Start as many copies as you like, and kill some: runs/spiral/model.safetensors comes out the same. */
#include <belfry.h>
#include <math.h>
#include <stdio.h>

enum { INPUTS = 3 /* x, y, and 1 for a bias */, HIDDEN = 64, TRAIN_SAMPLES = 8192, VAL_SAMPLES = 1000 };
enum { HIDDEN_WEIGHT, OUTPUT_WEIGHT, TENSORS }; /* [HIDDEN][INPUTS] and [HIDDEN] */
enum { LOSS, ACCURACY, SUMS };

/* A number from 0 to 1 that depends on the key alone, so that every worker draws the same. */
static float draw(uint64_t key)
{
    for (int round = 0; round < 3; round++) key = (key ^ key >> 31) * 0x9e3779b97f4a7c15 + 1;
    return (float)(key >> 40) * 0x1p-24F;
}

/* Returns the point's arm: 0 or 1. */
static int make_sample(uint64_t number, float input[INPUTS])
{
    int arm = (int)(number % 2);
    float radius = 0.2F + 2 * draw(number), angle = 3 * radius + 3.14159F * (float)arm;
    input[0] = radius * cosf(angle);
    input[1] = radius * sinf(angle);
    input[2] = 1;
    return arm;
}

static void compute_tower(struct belfry *belfry, const struct belfry_tower *tower, double sums[SUMS])
{
    const float *hidden_weight = belfry_weights(belfry, HIDDEN_WEIGHT);
    const float *output_weight = belfry_weights(belfry, OUTPUT_WEIGHT);
    float *hidden_gradient = belfry_gradient(belfry, HIDDEN_WEIGHT);
    float *output_gradient = belfry_gradient(belfry, OUTPUT_WEIGHT);
    for (uint32_t sample = 0; sample < tower->samples; sample++) {
        float input[INPUTS], hidden[HIDDEN], logit = 0;
        int arm = make_sample((tower->evaluates ? TRAIN_SAMPLES : 0) + tower->first_sample + sample, input);
        for (int h = 0; h < HIDDEN; h++) {
            float sum = 0;
            for (int i = 0; i < INPUTS; i++) sum += hidden_weight[h * INPUTS + i] * input[i];
            hidden[h] = tanhf(sum);
            logit += output_weight[h] * hidden[h];
        }
        sums[LOSS] += fmaxf(logit, 0) - logit * (float)arm + log1pf(expf(-fabsf(logit)));
        sums[ACCURACY] += (logit > 0) == arm;
        if (tower->evaluates) continue;

        float logit_gradient = tower->scale * (1 / (1 + expf(-logit)) - (float)arm);
        for (int h = 0; h < HIDDEN; h++) {
            float sum_gradient = logit_gradient * output_weight[h] * (1 - hidden[h] * hidden[h]);
            output_gradient[h] += logit_gradient * hidden[h];
            for (int i = 0; i < INPUTS; i++) hidden_gradient[h * INPUTS + i] += sum_gradient * input[i];
        }
    }
}

static int train(int option_count, const char *const *options)
{
    float first_hidden[HIDDEN * INPUTS];
    for (int i = 0; i < HIDDEN * INPUTS; i++) first_hidden[i] = 4 * draw(~(uint64_t)i) - 2;
    const struct belfry_tensor tensors[TENSORS] = {
        [HIDDEN_WEIGHT] = {.name = "hidden.weight", .shape = {HIDDEN, INPUTS}, .first_values = first_hidden},
        [OUTPUT_WEIGHT] = {.name = "output.weight", .shape = {HIDDEN}}, /* Starts as zeros. */
    };
    const struct belfry_model model = {.tensors = tensors,
                                       .tensor_count = TENSORS,
                                       .metrics = (const char *[]){"accuracy"},
                                       .metric_count = 1,
                                       .train_samples = TRAIN_SAMPLES,
                                       .val_samples = VAL_SAMPLES};

    struct belfry *belfry = belfry_open(&model, option_count, options);
    for (const struct belfry_tower *tower; (tower = belfry_next_tower(belfry));) {
        double sums[SUMS] = {0};
        compute_tower(belfry, tower, sums);
        belfry_finish_tower(belfry, sums);
    }
    if (belfry_error(belfry)) fprintf(stderr, "spiral: %s\n", belfry_error(belfry));
    return (int)belfry_close(belfry);
}

int main(int argc, char **argv)
{
    return train(argc - 1, (const char *const *)argv + 1);
}
