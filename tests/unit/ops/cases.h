/* cases.h: the layers on which every backend is compared with the reference. */
#pragma once
#include "vision/model/model.h"

struct op_case {
    const char *name; /* Also seeds the inputs. */
    enum layer_kind kind;
    uint32_t images;
    struct shape in;
    uint32_t channels;    /* Of the output; 0 keeps the input's. */
    struct window window; /* All zeros means none. */
    uint32_t groups;      /* Or sub-batches. 0 means 1. */
    uint32_t view;
    bool pads_after; /* As TensorFlow's SAME does: the output's side is the input's over the stride. */
    uint32_t side;   /* Of an adaptive pool's output. */
    enum activation activation;
    bool residual, logits, no_bias, hard_gate, counts_padding;
    uint32_t more_channels[LAYER_INPUTS]; /* Of inputs after the first: a concatenation's, or side logits. */
    struct binary_loss binary;
    bool several_labels, class_weights;
    bool two_readers; /* The output's gradient comes in two parts. */
    /* The next two are only for a backend that fuses layers. */
    bool compact; /* Of a convolution, its input's gradient is. Of another layer, the second reader's. */
    /* It absorbs the producer of its last input: a convolution the input layer, and others a norm. That norm
     * has ReLU before pooling. Its input needs a gradient unless skips_input says otherwise. */
    bool absorbs;
    bool absorbed_is_frozen;        /* And uses its running statistics. */
    bool evaluation;                /* Forward only. */
    bool running_statistics;        /* With backward. */
    bool frozen;                    /* No gradient for the layer's tensors. */
    bool skips_input[LAYER_INPUTS]; /* No gradient for that input. */
    bool coarse;                    /* Few distinct input values, so that there are ties. */
    float offset;                   /* Added to input 0. */
    bool large; /* Only there to reach the CPU's blocking and threading; test_reference.c skips it. */
};

static inline bool case_is_loss(const struct op_case *spec)
{
    return layer_rules(spec->kind).pixels == NO_OUTPUT;
}

extern const struct op_case op_cases[];
extern const size_t op_case_count;

/* The precisions in which a GPU runs the cases, by the names that the test programs take. */
extern const char *const precision_names[PRECISION_FP16 + 1];
bool precision_named(const char *name, enum precision *precision); /* False if none has that name. */
