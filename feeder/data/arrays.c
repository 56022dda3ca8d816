#include "feeder/data/arrays.h"

#include <stdlib.h>
#include <sys/stat.h>

#include "common/util.h"
#include "feeder/data/read.h"

enum { IDX_BYTES_MAGIC = 0x800, IDX_LABELS_AT = 8, MAX_ARRAY_SIDE = 8192 };
enum { CIFAR_SIDE = 32, CIFAR_PIXEL_BYTES = CIFAR_SIDE * CIFAR_SIDE * IMAGE_CHANNELS };

bool idx_is_recognised(struct bytes start)
{
    return start.size >= 4 &&
           (big32(start.data) == IDX_BYTES_MAGIC + 3 || big32(start.data) == IDX_BYTES_MAGIC + 4);
}

/* Labels are single bytes, so each value is looked up once. */
static bool add_pixels(struct sample_set *set, const char *label_path, int32_t labels[256], uint8_t number,
                       size_t offset, size_t size, struct error *err)
{
    if (set->ignores_labels) return samples_add(set, "", offset, size, 0, err);
    if (labels[number] == NO_LABEL &&
        !samples_add_label(set, NULL, number, label_path, 0, &labels[number], err))
        return false;
    return samples_add(set, "", offset, size, labels[number], err);
}

static void forget_labels(int32_t labels[256])
{
    for (int i = 0; i < 256; i++) labels[i] = NO_LABEL;
}

/* train-images-idx3-ubyte has its labels in train-labels-idx1-ubyte; either may be gzipped. */
static bool find_idx_labels(const char *images_path, struct path *path, struct error *err)
{
    *path = path_join("", images_path);
    char *name = path->text + (path_name(path->text) - path->text);
    char *kind = strstr(name, "images"), *rank = strstr(name, "idx");
    if (!kind)
        return error_usage(err,
                           "%s does not say where its labels are; name the two files like "
                           "train-images-idx3-ubyte and train-labels-idx1-ubyte",
                           images_path);
    for (size_t i = 0; i < strlen("labels"); i++) kind[i] = "labels"[i];
    if (rank && (rank[3] == '3' || rank[3] == '4')) rank[3] = '1';
    if (path_is_file(path->text)) return true;

    struct path other = *path;
    size_t length = strlen(other.text);
    if (has_extension(name, "gz"))
        other.text[length - 3] = '\0';
    else
        copy_text(other.text + length, sizeof other.text - length, ".gz");
    if (!path_is_file(other.text))
        return error_usage(err, "%s has no labels; put %s beside it", images_path, name);
    *path = other;
    return true;
}

static bool read_idx_shape(struct data_source *source, size_t *count, size_t *pixels_at, struct error *err)
{
    const uint8_t *header = source->memory;
    bool coloured = source->memory_bytes >= 4 && header[3] == 4;
    *pixels_at = coloured ? 20 : 16;
    if (source->memory_bytes < *pixels_at)
        return error_fail(err, "%s is cut short; fetch it again", source->path);
    *count = big32(header + 4);
    source->height = big32(header + 8);
    source->width = big32(header + 12);
    source->channels = coloured ? big32(header + 16) : 1;
    if (MIN_OF(source->width, source->height) == 0 ||
        MAX_OF(source->width, source->height) > MAX_ARRAY_SIDE ||
        (source->channels != 1 && source->channels != IMAGE_CHANNELS))
        return error_usage(err,
                           "%s holds images of %u x %u x %u; give sides up to %d and 1 or 3 channels, last",
                           source->path, source->height, source->width, source->channels, MAX_ARRAY_SIDE);
    size_t whole =
        (source->memory_bytes - *pixels_at) / ((size_t)source->width * source->height * source->channels);
    return whole >= *count || error_fail(err, "%s is cut short after %zu of %zu images; fetch it again",
                                         source->path, whole, *count);
}

static bool check_idx_labels(const struct data_source *labels, size_t count, struct error *err)
{
    if (labels->memory_bytes < IDX_LABELS_AT || big32(labels->memory) != IDX_BYTES_MAGIC + 1)
        return error_usage(err, "%s is not an IDX file of labels; write one unsigned byte for each image",
                           labels->path);
    size_t stated = MIN_OF(big32(labels->memory + 4), labels->memory_bytes - IDX_LABELS_AT);
    return stated == count || error_fail(err, "%s has %zu labels for %zu images; fetch both files again",
                                         labels->path, stated, count);
}

bool idx_index(struct sample_set *set, const char *path, struct error *err)
{
    struct path label_path = {""};
    struct data_source labels = {.path = label_path.text},
                       *images = samples_add_source(set, SOURCE_ARRAY, path, err);
    size_t count = 0, pixels_at = 0;
    bool ok = images && read_into_memory(images, err) && read_idx_shape(images, &count, &pixels_at, err);
    if (ok && !set->ignores_labels)
        ok = find_idx_labels(path, &label_path, err) && read_into_memory(&labels, err) &&
             check_idx_labels(&labels, count, err);
    int32_t known[256];
    forget_labels(known);
    for (size_t i = 0; ok && i < count; i++) {
        size_t size = (size_t)images->width * images->height * images->channels;
        ok = add_pixels(set, labels.path, known, labels.memory ? labels.memory[IDX_LABELS_AT + i] : 0,
                        pixels_at + i * size, size, err);
    }
    free(labels.memory);
    return ok;
}

/* CIFAR-10 has one label before each image; CIFAR-100 a coarse and a fine one. 0 if the size fits neither. */
static size_t cifar_label_bytes(const char *path, size_t size)
{
    bool ten = size % (CIFAR_PIXEL_BYTES + 1) == 0, hundred = size % (CIFAR_PIXEL_BYTES + 2) == 0;
    if (ten && (!hundred || strstr(path_name(path), "batch"))) return 1;
    return hundred ? 2 : 0;
}

bool cifar_is_recognised(const char *path)
{
    struct stat status;
    if (!has_extension(path, "bin") || stat(path, &status) != 0) return false;
    const char *name = path_name(path);
    return strstr(name, "_batch") || split_hint_within(name) != HINT_NONE ||
           (status.st_size > 0 && cifar_label_bytes(path, (size_t)status.st_size) > 0);
}

bool cifar_index(struct sample_set *set, const char *path, struct error *err)
{
    struct data_source *source = samples_add_source(set, SOURCE_ARRAY, path, err);
    if (!source || !read_into_memory(source, err)) return false;
    source->width = source->height = CIFAR_SIDE;
    source->channels = IMAGE_CHANNELS;
    source->planar = true;
    size_t label_bytes = cifar_label_bytes(path, source->memory_bytes);
    if (label_bytes == 0 || source->memory_bytes == 0)
        return error_fail(
            err,
            "%s has %zu bytes, which is no whole number of CIFAR-10 or CIFAR-100 records; fetch it again",
            path, source->memory_bytes);
    int32_t known[256];
    forget_labels(known);
    for (size_t at = label_bytes; at < source->memory_bytes; at += label_bytes + CIFAR_PIXEL_BYTES)
        if (!add_pixels(set, path, known, source->memory[at - 1], at, CIFAR_PIXEL_BYTES, err)) return false;
    return true;
}

bool array_pixels(const struct data_source *source, struct bytes bytes, struct scratch *scratch,
                  struct pixels *pixels, struct error *err)
{
    *pixels = pixels_packed(bytes.data, source->width, source->height);
    if (source->channels == IMAGE_CHANNELS && !source->planar) return true;
    size_t count = (size_t)source->width * source->height, plane = source->planar ? count : 0;
    uint8_t *rgb = scratch_reserve(scratch, count * IMAGE_CHANNELS, err);
    if (!rgb) return false;
    for (size_t i = 0; i < count; i++)
        for (size_t c = 0; c < IMAGE_CHANNELS; c++) rgb[i * IMAGE_CHANNELS + c] = bytes.data[c * plane + i];
    pixels->data = rgb;
    return true;
}
