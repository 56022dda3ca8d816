/* points.h: the lists of --lr-drops ("30,60") and --lr-points ("0:0.1,30:0.01"). */
#pragma once
#include "common/error.h"
#include "common/settings/training.h"

#define NO_DROPS "none"

enum { MAX_POINTS = 256 };

struct point {
    double at, rate; /* A drop has no rate. */
};

struct points {
    struct point points[MAX_POINTS]; /* In rising order. */
    size_t count;
};

/* The schedule's points if it has any, else its drops. */
bool points_parse(struct points *points, const struct schedule_settings *schedule, struct error *err);
