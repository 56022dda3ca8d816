/* folders.h: images that are files in folders. Litter is left out everywhere, and links are followed. */
#pragma once
#include "feeder/data/samples.h"

/* Names, each list sorted. An image is a file with such an extension, or an unknown one and such content. */
struct listing {
    struct names folders, images, others;
};

/* Call listing_free whether or not this succeeds. */
bool listing_read(struct listing *listing, const char *folder, struct error *err);
void listing_free(struct listing *listing);

/* Looks `depth` levels down, and no further than the first image. */
bool folder_has_images(const char *folder, int depth);

/* These two fill an empty set. */

/* Every image in and below the folder, in torchvision's order. */
bool folder_index(struct sample_set *set, const char *folder, int32_t label, struct error *err);

/* Each folder in `root` is a class. */
bool class_folders_index(struct sample_set *set, const char *root, struct error *err);
