/* crop.h: which part of an image the network sees. Both take resolved settings. */
#pragma once
#include "common/random.h"
#include "feeder/image/resize.h"

/* torchvision's Resize and CenterCrop. */
struct view crop_for_evaluation(const struct data_settings *data, uint32_t width, uint32_t height);

struct view crop_for_training(const struct data_settings *data, uint32_t width, uint32_t height,
                              struct random *random);
