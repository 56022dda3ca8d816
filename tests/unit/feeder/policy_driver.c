/* Single pixel operations, and the draws of policies and mixing, for tests/peers/test_ingredients.py.
 *   policy_driver apply "FLAGS"     reads lines "KIND AMOUNT", each followed by a square of pixels, and
 *                                   writes the changed squares
 *   policy_driver draw "FLAGS" N    prints "IMAGE KIND AMOUNT" for each operation of N images
 *   policy_driver mix "FLAGS" N     prints the struct mix of the first image of N steps */
#include <stdio.h>
#include <stdlib.h>

#include "common/log.h"
#include "feeder/image/auto_augment.h"
#include "tests/unit/job/support.h"
#include "vision/mixing.h"

static struct settings settings;
static struct plan plan;

static bool apply(const struct data_settings *data, struct error *err)
{
    size_t bytes = view_bytes(1, (size_t)data->image_size);
    struct scratch square = {0}, scratch = {0};
    bool ok = scratch_reserve(&square, bytes, err) != NULL;
    for (char line[64], *rest; ok && fgets(line, sizeof line, stdin);) {
        struct operation_list list = {1, {{.kind = (enum operation_kind)strtol(line, &rest, 10)}}};
        list.items[0].amount = strtod(rest, NULL);
        ok = (fread(square.data, bytes, 1, stdin) == 1 || error_fail(err, "a square is cut short")) &&
             auto_augment_apply(&list, data, square.data, &scratch, err);
        if (ok) fwrite(square.data, bytes, 1, stdout);
    }
    scratch_free(&square);
    scratch_free(&scratch);
    return ok;
}

static void print_operations(const struct data_settings *data, long image)
{
    struct random random = random_stream(0, RANDOM_AUGMENT, 0, (uint64_t)image);
    struct operation_list list = auto_augment_draw(data, &random);
    for (int i = 0; i < list.count; i++)
        printf("%ld %d %.9g\n", image, list.items[i].kind, list.items[i].amount);
}

static void print_mix(long step)
{
    struct mix mix = mix_draw(&plan, (struct batch_key){SPLIT_TRAIN, (uint64_t)step, 0}, 0);
    printf("%.9g %.9g %u %u %u %u\n", mix.target_share, mix.pixel_share, mix.left, mix.top, mix.right,
           mix.bottom);
}

int main(int argc, char **argv)
{
    struct error err;
    struct data_settings *data = &vision_of(&settings.job)->data;
    if (!parse_flags(&settings, COMMAND_TRAIN, argv[2], &err) ||
        !data_settings_resolve(data, &(struct image_data_info){0}, 224, &err))
        return log_failure(&err);
    if (argc == 3) return apply(data, &err) ? 0 : log_failure(&err);
    plan = (struct plan){.job = settings.job, .tower_images = 2, .image_size = (uint32_t)data->image_size};
    for (long i = 0; i < strtol(argv[3], NULL, 10); i++) {
        if (strcmp(argv[1], "mix") == 0)
            print_mix(i + 1);
        else
            print_operations(data, i);
    }
    return 0;
}
