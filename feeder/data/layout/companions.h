/* companions.h: files that go with another image, such as 1_mask.png beside 1.png, and are no samples. */
#pragma once
#include "feeder/data/layout/subset.h"

/* Fails if a quarter or more of the images in a subset's class folders are named after another beside them.
 */
bool companions_check(const struct subset *subset, const struct stock *stock, struct error *err);
