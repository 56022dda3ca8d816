/* engine_list.h: a run's engines as text, such as "timed 1f03a9c2:0 77b0e14d:3".
 *
 * The first word says how they were chosen. Each further one has a key, which stands for one pass of one
 * shape of convolution on one kind of GPU and cuDNN, and the rank of its engine among those that suit Belfry.
 */
#pragma once
#include "common/settings/device.h"

struct engine_list {
    char text[ENGINES_BYTES];
    bool given; /* The run had engines already, and the text stays as it is. */
    bool times; /* New choices are made by timing. */
};

/* With `given` NULL or empty, the list starts empty and takes the device's choices. */
void engine_list_init(struct engine_list *list, const char *given, bool autotune);
/* False if the key is not there. */
bool engine_list_find(const struct engine_list *list, uint32_t key, int *rank);
/* Does nothing to a given list. False if there is no room. */
bool engine_list_add(struct engine_list *list, uint32_t key, int rank);
