#include "tests/unit/ops/cases.h"

#include "common/util.h"

/* The kind, the images, then the input's height, width and channels. */
#define CASE(layer, count, ...) .kind = LAYER_##layer, .images = (count), .in = {__VA_ARGS__}
/* The output's channels, then the window's size, stride and padding. */
#define TO(out, ...) .channels = (out), .window = {__VA_ARGS__}
#define AFTER_INPUT .skips_input = {true}

const struct op_case op_cases[] = {
    {"input, mixed", CASE(INPUT, 3, 5, 7, 3)},
    {"input, evaluation", CASE(INPUT, 2, 8, 8, 3), .evaluation = true},

    {"conv 7x7 stem", CASE(CONV, 2, 13, 18, 3), TO(32, 7, 2, 3), AFTER_INPUT},
    {"conv 7x7 stem, same", CASE(CONV, 1, 12, 12, 3), TO(16, 7, 2, 2), .pads_after = true, AFTER_INPUT},
    {"conv 3x3 stem", CASE(CONV, 3, 7, 9, 3), TO(16, 3, 1, 1), AFTER_INPUT},
    {"conv 3x3", CASE(CONV, 3, 7, 9, 16), TO(32, 3, 1, 1)},
    {"conv 3x3, whole tiles", CASE(CONV, 2, 12, 12, 16), TO(16, 3, 1, 1)},
    {"conv 3x3, few pixels", CASE(CONV, 2, 2, 2, 32), TO(48, 3, 1, 1)},
    {"conv 3x3, one pixel", CASE(CONV, 3, 1, 1, 16), TO(16, 3, 1, 1)},
    {"conv 3x3, unpadded", CASE(CONV, 2, 9, 10, 16), TO(16, 3, 1, 0)},
    {"conv 3x3, odd channels", CASE(CONV, 2, 5, 6, 5), TO(7, 3, 1, 1)},
    {"conv 3x3, frozen", CASE(CONV, 2, 8, 7, 16), TO(16, 3, 1, 1), .frozen = true},
    {"conv 3x3, first to learn", CASE(CONV, 2, 8, 7, 16), TO(16, 3, 1, 1), .skips_input = {true}},
    {"conv 3x3, evaluation", CASE(CONV, 2, 8, 7, 16), TO(16, 3, 1, 1), .evaluation = true},
    {"conv 3x3 stride 2", CASE(CONV, 2, 8, 11, 16), TO(32, 3, 2, 1)},
    {"conv 3x3 stride 2, same", CASE(CONV, 2, 8, 6, 16), TO(16, 3, 2, 0), .pads_after = true},
    {"conv 3x3 stride 2, one pixel", CASE(CONV, 2, 1, 1, 16), TO(16, 3, 2, 1)},
    {"conv 3x3, groups of 4", CASE(CONV, 2, 6, 5, 32), TO(32, 3, 1, 1), .groups = 8},
    {"conv 3x3, groups of 3", CASE(CONV, 2, 4, 5, 9), TO(6, 3, 1, 1), .groups = 3},
    {"conv 3x3 stride 2, groups of 8", CASE(CONV, 2, 6, 7, 32), TO(32, 3, 2, 1), .groups = 4},
    {"conv 3x3, groups of 32", CASE(CONV, 1, 4, 4, 64), TO(64, 3, 1, 1), .groups = 2},
    {"conv 1x1", CASE(CONV, 3, 5, 7, 48), TO(32, 1, 1, 0)},
    {"conv 1x1 stride 2", CASE(CONV, 2, 8, 7, 16), TO(48, 1, 2, 0)},
    {"conv 1x1, odd channels", CASE(CONV, 2, 3, 3, 19), TO(11, 1, 1, 0)},
    {"conv 5x5", CASE(CONV, 1, 6, 7, 16), TO(16, 5, 1, 2)},
    {"conv over the whole image", CASE(CONV, 3, 7, 7, 16), TO(32, 7, 1, 0)},
    {"conv 3x3, many pixels", CASE(CONV, 6, 30, 29, 16), TO(16, 3, 1, 1), .large = true},
    {"conv 3x3, many channels", CASE(CONV, 3, 7, 7, 144), TO(96, 3, 1, 1), .large = true},
    {"conv 3x3, more channels than tiles", CASE(CONV, 4, 14, 13, 16), TO(80, 3, 1, 1), .large = true},
    {"conv 3x3, more tiles than channels", CASE(CONV, 2, 21, 19, 48), TO(32, 3, 1, 1), .large = true},
    {"conv 3x3 stride 2, many pixels", CASE(CONV, 4, 57, 54, 16), TO(16, 3, 2, 1), .large = true},
    {"conv 3x3 stride 2, many channels", CASE(CONV, 2, 5, 5, 160), TO(176, 3, 2, 1), .large = true},
    {"conv 1x1, many pixels", CASE(CONV, 4, 33, 31, 16), TO(32, 1, 1, 0), .large = true},
    {"conv 1x1, many channels", CASE(CONV, 2, 3, 4, 528), TO(544, 1, 1, 0), .large = true},

    {"norm", CASE(NORM, 3, 5, 7, 16)},
    {"norm, relu", CASE(NORM, 3, 5, 7, 24), .relu = true},
    {"norm, odd channels", CASE(NORM, 2, 9, 5, 7), .relu = true, .residual = true},
    {"norm, wide", CASE(NORM, 4, 2, 2, 520), .relu = true},
    {"norm, far from zero", CASE(NORM, 3, 6, 6, 8), .offset = 20},
    {"norm, two readers", CASE(NORM, 2, 4, 5, 16), .relu = true, .two_readers = true},
    {"norm, two readers, no relu", CASE(NORM, 2, 4, 5, 16), .two_readers = true},
    {"norm, residual", CASE(NORM, 3, 4, 5, 16), .residual = true},
    {"norm, block's end", CASE(NORM, 3, 4, 5, 32), .relu = true, .residual = true, .two_readers = true},
    {"norm, frozen residual", CASE(NORM, 2, 4, 5, 8), .relu = true, .residual = true,
     .skips_input = {false, true}},
    {"norm, first to learn", CASE(NORM, 2, 4, 5, 8), .relu = true, .residual = true,
     .skips_input = {true, true}},
    {"norm, running statistics", CASE(NORM, 2, 4, 5, 16), .relu = true, .running_statistics = true},
    {"norm, frozen", CASE(NORM, 2, 4, 5, 8), .relu = true, .residual = true, .running_statistics = true,
     .frozen = true},
    {"norm, evaluation", CASE(NORM, 2, 4, 5, 16), .relu = true, .residual = true, .evaluation = true},
    {"norm, many pixels", CASE(NORM, 5, 31, 33, 24), .relu = true, .large = true},
    {"norm, many pixels, residual", CASE(NORM, 5, 31, 33, 16), .relu = true, .residual = true, .large = true},

    {"bias", CASE(BIAS, 2, 3, 5, 16)},
    {"bias, relu", CASE(BIAS, 3, 4, 5, 11), .relu = true, .two_readers = true},
    {"bias, first to learn", CASE(BIAS, 3, 1, 1, 24), .relu = true, .skips_input = {true}},

    {"max pool 3x3", CASE(MAX_POOL, 2, 9, 8, 40), TO(0, 3, 2, 1), .two_readers = true},
    {"max pool 3x3, ties", CASE(MAX_POOL, 2, 7, 7, 8), TO(0, 3, 2, 1), .coarse = true},
    {"max pool 3x3, same", CASE(MAX_POOL, 2, 8, 6, 16), TO(0, 3, 2, 0), .pads_after = true, .offset = -5},
    {"max pool 2x2, a row left over", CASE(MAX_POOL, 3, 7, 5, 5), TO(0, 2, 2, 0)},
    {"global pool", CASE(GLOBAL_POOL, 3, 7, 7, 24)},
    {"global pool, odd channels", CASE(GLOBAL_POOL, 2, 3, 2, 5), .two_readers = true},

    {"linear, logits", CASE(LINEAR, 5, 1, 1, 64), .channels = 10, .logits = true},
    {"linear, relu", CASE(LINEAR, 3, 1, 1, 32), .channels = 16, .relu = true},
    {"linear, odd", CASE(LINEAR, 1, 1, 1, 13), .channels = 3, .relu = true},
    {"linear, first to learn", CASE(LINEAR, 4, 1, 1, 48), .channels = 101, .logits = true,
     .skips_input = {true}},
    {"linear, frozen", CASE(LINEAR, 4, 1, 1, 16), .channels = 8, .frozen = true},

    {"add", CASE(ADD, 2, 3, 5, 16), .residual = true},
    {"add, two readers", CASE(ADD, 2, 3, 5, 7), .residual = true, .two_readers = true},
    {"add, frozen residual", CASE(ADD, 2, 3, 5, 8), .residual = true, .skips_input = {false, true}},
    {"gate", CASE(GATE, 3, 4, 5, 16), .residual = true, .relu = true, .two_readers = true},
    {"gate, odd channels", CASE(GATE, 2, 3, 3, 7), .residual = true, .skips_input = {false, true}},
    {"subsample", CASE(SUBSAMPLE, 2, 7, 8, 16), TO(32, 1, 2, 0)},
    {"subsample, odd channels", CASE(SUBSAMPLE, 2, 5, 5, 3), TO(7, 1, 2, 0), .two_readers = true},
    {"dropout", CASE(DROPOUT, 3, 2, 3, 13), .two_readers = true},
    {"dropout, evaluation", CASE(DROPOUT, 3, 1, 1, 16), .evaluation = true},

    {"loss, mixed and smoothed", CASE(LOSS, 7, 1, 1, 10)},
    {"loss, many classes", CASE(LOSS, 3, 1, 1, 1001), .offset = 100},
    {"loss, evaluation with ties", CASE(LOSS, 33, 1, 1, 11), .evaluation = true, .coarse = true},
    {"loss, two classes", CASE(LOSS, 5, 1, 1, 2), .evaluation = true},
};

const size_t op_case_count = COUNT_OF(op_cases);
