/* A step is skipped when its loss is not finite, so no loop may swallow a NaN on the way there. */
#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>

#include <cmocka.h>

#include "worker/cpu/device.h"

enum { CHANNELS = 67 }; /* Whole vectors of every width, and a remainder. */

static int open_device(void **state)
{
    struct error err;
    *state = cpu_backend.open(&(struct device_config){.images = 1}, &err);
    return *state == NULL;
}

static int close_device(void **state)
{
    cpu_backend.close(*state);
    return 0;
}

static void test_nan_passes_relu(void **state)
{
    const struct device *device = *state;
    float x[CHANNELS], ones[CHANNELS], y[CHANNELS];
    for (size_t c = 0; c < CHANNELS; c++) {
        x[c] = c % 2 ? NAN : -5;
        ones[c] = 1;
    }
    struct affine affine = {.x = x, .scale = ones, .shift = ones, .y = y, .relu = true};
    device->loops->affine((struct float_range){0, CHANNELS, CHANNELS}, &affine);
    for (size_t c = 0; c < CHANNELS; c++) assert_true(c % 2 ? isnan(y[c]) : y[c] == 0);
}

static void test_nan_wins_a_max_pool_from_any_position(void **state)
{
    const struct device *device = *state;
    float x[4][CHANNELS], y[CHANNELS];
    uint8_t positions[CHANNELS];
    for (size_t pixel = 0; pixel < 4; pixel++)
        for (size_t c = 0; c < CHANNELS; c++) x[pixel][c] = c % 4 == pixel ? NAN : (float)pixel;
    struct pool_window window = {
        .rows = 2, .columns = 2, .channels = CHANNELS, .row_floats = 2 * CHANNELS, .size = 2};
    device->loops->max_pool(&window, (const float *)x, y, positions);
    for (size_t c = 0; c < CHANNELS; c++) {
        assert_true(isnan(y[c]));
        assert_int_equal(positions[c], c % 4);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(test_nan_passes_relu),
        cmocka_unit_test(test_nan_wins_a_max_pool_from_any_position),
    };
    return cmocka_run_group_tests(tests, open_device, close_device);
}
