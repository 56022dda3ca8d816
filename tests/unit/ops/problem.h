/* problem.h: a case made concrete: a model around its one layer, seeded inputs, and room for answers. */
#pragma once
#include "common/random.h"
#include "tests/unit/ops/cases.h"
#include "tests/unit/ops/reference.h"

/* The model's layers: a producer of each input, the layer under test, and its readers. */
enum { TESTED_LAYER = LAYER_INPUTS, PROBLEM_LAYERS = TESTED_LAYER + 3, PROBLEM_TENSORS = 10 };
enum { PROBLEM_TOWERS = 3 }; /* The problem is the second. */

struct problem {
    const struct op_case *spec;
    struct layer layers[PROBLEM_LAYERS];
    struct tensor tensors[PROBLEM_TENSORS];
    struct model model;
    struct tower_constants constants;
    struct random random;
    struct reference reference;
    /* Where the case absorbs: that layer, whose output and its gradient are the tested one's arrays. */
    struct reference absorbed;
};

/* Every input is a float. With `short_kernels`, kernels are exact in both 16-bit formats too. */
struct problem *problem_create(const struct op_case *spec, bool short_kernels);
void problem_destroy(struct problem *problem);

/* The reference's passes, through the absorbed layer too. */
void problem_forward(const struct problem *problem);
void problem_backward(const struct problem *problem);

/* The number of values that a layer of the problem's model puts out. */
size_t problem_count(const struct problem *problem, int layer);
size_t problem_pixels(const struct problem *problem);
bool problem_has_backward(const struct problem *problem);
bool problem_wants_gradient(const struct problem *problem, int input);

/* Zeroed; ends the program if memory is short. */
void *test_array(size_t count, size_t size);
