#include "common/random.h"

#include <math.h>

struct random random_stream(uint64_t seed, enum random_purpose purpose, uint64_t epoch, uint64_t position)
{
    return (struct random){.key =
                               random_at(random_at(random_at(random_at(seed, 0), purpose), epoch), position)};
}

/* Marsaglia's polar method. */
double random_normal(struct random *stream)
{
    for (;;) {
        double x = 2 * random_uniform(stream) - 1;
        double y = 2 * random_uniform(stream) - 1;
        double radius = x * x + y * y;
        if (radius > 0 && radius < 1) return x * sqrt(-2 * log(radius) / radius);
    }
}
