/* hold_out.h: a validation split drawn from the training images, class by class. */
#pragma once
#include "feeder/identity.h"

/* Whether the weights' record has an image as held out, as trained on, or not at all. */
enum exposure { EXPOSURE_NONE, EXPOSURE_HELD_OUT, EXPOSURE_TRAINED };

struct hold_out_request {
    const struct sample_set *set;
    size_t class_count;
    double fraction;
    uint64_t seed;

    /* hold_out_draw needs the rest too. */
    const struct identity *identities;
    enum key_level level;
    /* Only a `thorough` answer may read the file; any other may be EXPOSURE_NONE for a trained image. */
    bool (*exposure)(void *context, size_t index, bool thorough, enum exposure *exposure, struct error *err);
    void *context;
};

/* Marks `fraction` of each class's distinct images in `held`, with all their copies: first those that were
 * held out before, then others as the seed decides, and never one that was trained on. So once a run has
 * recorded the result, drawing again gives the same. */
bool hold_out_draw(const struct hold_out_request *request, bool *held, struct error *err);

/* The draw of the first release, 0.1.0, which goes by place in the index. `count` gets the number of images
 * held out. That depends only on the classes' sizes, so `held` may be NULL. */
bool hold_out_draw_first(const struct hold_out_request *request, bool *held, size_t *count,
                         struct error *err);
