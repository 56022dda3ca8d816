/* vector.h: growing an array that is kept as a pointer, a count and a capacity. */
#pragma once
#include <stdbool.h>
#include <stddef.h>

/* `items` is the address of the array's pointer. On false, memory was short and nothing has changed. */
bool vector_reserve(void *items, size_t *capacity, size_t count, size_t item_bytes);

#define VECTOR(type)                                                                                         \
    struct {                                                                                                 \
        type *items;                                                                                         \
        size_t count, capacity;                                                                              \
    }

/* Evaluates to false when memory is short. */
#define VECTOR_PUSH(vector, ...)                                                                             \
    (vector_reserve(&(vector)->items, &(vector)->capacity, (vector)->count + 1,                              \
                    sizeof(__typeof__(*(vector)->items))) &&                                                 \
     ((vector)->items[(vector)->count++] = (__VA_ARGS__), true))

/* Fills the gap with the last item. */
#define VECTOR_REMOVE(vector, index) ((vector)->items[index] = (vector)->items[--(vector)->count])
