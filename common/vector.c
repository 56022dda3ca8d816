#include "common/vector.h"

#include <stdlib.h>
#include <string.h>

#include "common/util.h"

bool vector_reserve(void *items, size_t *capacity, size_t count, size_t item_bytes)
{
    if (count <= *capacity) return true;
    size_t larger = MAX_OF(count, 2 * *capacity);
    void *array = NULL;
    memcpy(&array, items, sizeof array);
    array = reallocarray(array, larger, item_bytes);
    if (!array) return false;
    memcpy(items, &array, sizeof array);
    *capacity = larger;
    return true;
}
