#include "worker/cuda/engine_list.h"

#include <stdio.h>
#include <stdlib.h>

#include "common/util.h"

#define KEY_FORMAT " %08x:"

void engine_list_init(struct engine_list *list, const char *given, bool autotune)
{
    list->given = given && *given;
    list->times = autotune && !list->given;
    copy_text(list->text, sizeof list->text, list->given ? given : list->times ? "timed" : UNTUNED_ENGINES);
}

bool engine_list_find(const struct engine_list *list, uint32_t key, int *rank)
{
    char start[16];
    const int length = snprintf(start, sizeof start, KEY_FORMAT, key);
    const char *found = strstr(list->text, start);
    if (found) *rank = (int)MIN_OF(strtoul(found + length, NULL, 10), INT16_MAX);
    return found != NULL;
}

bool engine_list_add(struct engine_list *list, uint32_t key, int rank)
{
    const size_t used = strlen(list->text), room = sizeof list->text - used;
    return list->given || (size_t)snprintf(list->text + used, room, KEY_FORMAT "%d", key, rank) < room;
}
