#include "feeder/data/layout/companions.h"

#include <ctype.h>

#include "common/util.h"

/* Whether what follows another image's stem is a word, as in "_mask.png", or just another extension. A
 * number, as in "_2.png", only counts images. */
static bool marks_companion(const char *rest)
{
    size_t marks = strspn(rest, "_-. ");
    return marks > 0 && isalpha((unsigned char)rest[marks]);
}

/* A folder's names are sorted, so those that begin with the image's stem lie around it. */
static int32_t find_companion(const struct stock *stock, const struct stock_folder *folder, size_t image)
{
    const char *name = stock_image_name(stock, image), *dot = strrchr(name, '.');
    size_t length = dot ? (size_t)(dot - name) : strlen(name), at = image;
    while (at > folder->first_image && strncmp(stock_image_name(stock, at - 1), name, length) == 0) at--;
    for (; at < folder->first_image + folder->own_images &&
           strncmp(stock_image_name(stock, at), name, length) == 0;
         at++) {
        const char *rest = stock_image_name(stock, at) + length;
        /* Of 1.jpg and 1.png, only the later one counts as the companion. */
        if (marks_companion(rest) && (at > image || strrchr(rest, '.') != rest)) return (int32_t)at;
    }
    return NO_IMAGE;
}

bool companions_check(const struct subset *subset, const struct stock *stock, struct error *err)
{
    size_t images = 0, pairs = 0;
    int32_t example[2] = {NO_IMAGE, NO_IMAGE};
    for (size_t i = subset->classes + 1; i < stock->folders[subset->classes].end; i++) {
        const struct stock_folder *folder = &stock->folders[i];
        if (subset->inside_classes &&
            (!folder->split_name || strcasecmp(folder->split_name, subset->name) != 0))
            continue;
        images += folder->own_images;
        for (size_t image = folder->first_image; image < folder->first_image + folder->own_images; image++) {
            int32_t companion = find_companion(stock, folder, image);
            if (companion == NO_IMAGE || pairs++ > 0) continue;
            example[0] = (int32_t)image;
            example[1] = companion;
        }
    }
    return pairs == 0 || 4 * pairs < images ||
           error_usage(
               err,
               "%s may be a mask or another version of %s, and %zu of the %zu images have such a file beside "
               "them; "
               "move those files away, or list the images in a table and give --layout tables, or give "
               "`--layout folders` to use them all",
               stock_image_path(stock, example[1]).text, stock_image_name(stock, (size_t)example[0]), pairs,
               images);
}
