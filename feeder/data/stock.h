/* stock.h: the *stock* is everything under a folder, found in one walk. Hidden files and the like are left
 * out (is_litter), and links are followed. A file counts as an image by its extension or, if that is unknown,
 * by its first bytes. */
#pragma once
#include <sys/stat.h>

#include "feeder/data/samples.h"

enum { NO_IMAGE = -1 };

/* Files are measured on many threads whatever the host, since on a network disk each size is a round trip. */
enum { MEASURING_THREADS = 16, RUN_FILES = 256 };

/* Of files that are neither images nor shards, whatever is in them. */
#define ANNOTATION_EXTENSIONS "txt csv json npy mat"

/* Folders and images are numbered in the order of a walk by name, so all that lies below a folder is a range.
 */
struct stock_folder {
    char *path;
    size_t parent, end; /* The folders below this one are those after it and before `end`. */
    size_t first_image, own_images, all_images;
    size_t branches; /* How many of its own folders have images in or below them. */
    dev_t device;
    ino_t inode;
    const char *split_name, *class_name; /* Set by folder_subsets_find; else NULL. */
};

struct stock_image {
    uint32_t name, folder; /* A place in the stock's text, and a folder's number. */
    int32_t next;          /* In its chain of the hash table. */
    bool accounted_for;    /* Some split has it. */
};

/* A zeroed one is empty. Folder 0 is the top. */
struct stock {
    struct stock_folder *folders;
    struct stock_image *images;
    char *text;
    size_t folder_count, image_count, text_bytes;
    size_t folder_capacity, image_capacity, text_capacity;
    struct names tables, others; /* Paths. Files that annotate one image each are in neither. */
    int32_t *chains;             /* Images by name less extension; made when first needed. */
    struct string_map folder_numbers;
};

#define FOR_EACH_CHILD(stock, child, parent)                                                                 \
    for (size_t child = (parent) + 1; (child) < (stock)->folders[parent].end;                                \
         (child) = (stock)->folders[child].end)

/* Call stock_free whether or not this succeeds. */
bool stock_take(struct stock *stock, const char *folder, struct error *err);
void stock_free(struct stock *stock);

/* Appends the tables of one folder, without looking below it. */
bool stock_list_tables(const char *folder, struct names *tables, struct error *err);

static inline const char *stock_image_name(const struct stock *stock, size_t image)
{
    return stock->text + stock->images[image].name;
}

struct path stock_image_path(const struct stock *stock, int32_t image);

/* The image at a path, however its folder is spelt; else NO_IMAGE. */
int32_t stock_image_at(struct stock *stock, const char *path);

/* The next image after `image`, or the first after NO_IMAGE, whose path ends in `ending`. That may lack the
 * extension. */
int32_t stock_search(struct stock *stock, const char *ending, int32_t image);

/* Adds every image in and below a folder, in torchvision's order and without its size. */
bool stock_add_images(const struct stock *stock, size_t folder, int32_t label, struct sample_set *set,
                      struct error *err);

/* Fills in the sizes of such images, from the sample `first` on. */
bool stock_measure(struct sample_set *set, size_t first, struct error *err);
