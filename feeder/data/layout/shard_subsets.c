#include "feeder/data/layout/shard_subsets.h"

#include "common/util.h"
#include "feeder/data/arrays.h"
#include "feeder/data/read.h"
#include "feeder/data/shard.h"

enum format shard_format(const char *path)
{
    uint8_t block[TAR_BLOCK_BYTES];
    bool compressed;
    struct bytes start = {block, read_start(path, block, sizeof block, &compressed)};
    if (tfrecord_is_recognised(start))
        return strstr(path_name(path), "tfevents") ? FORMAT_NONE : FORMAT_TFRECORD;
    if (tar_is_recognised(start)) return FORMAT_TAR;
    if (cifar_is_recognised(path)) return FORMAT_CIFAR;
    if (idx_is_recognised(start)) return FORMAT_IDX;
    /* A shard that is empty or broken must be reported, not passed over. */
    if (has_extension(path, "tar")) return FORMAT_TAR;
    const char *of = strstr(path_name(path), "-of-");
    bool numbered = of && of[4] && !of[4 + strspn(of + 4, "0123456789")];
    return numbered || has_extension(path, "tfrecord tfrecords tfrec") ? FORMAT_TFRECORD : FORMAT_NONE;
}

/* Downloaders often leave X.gz beside X. */
static bool is_unpacked_already(const char *path)
{
    struct path plain = path_join("", path);
    if (!has_extension(plain.text, "gz")) return false;
    *strrchr(plain.text, '.') = '\0';
    return path_is_file(plain.text);
}

/* From the nearest folder that is named after a split, or else from the file's name. */
static struct path split_of(const char *path, size_t top_length)
{
    enum split_hint own = split_hint_within(path_name(path));
    for (struct path folder = path_parent(path); strlen(folder.text) > top_length;
         folder = path_parent(folder.text)) {
        enum split_hint hint = split_hint_within(path_name(folder.text));
        if (hint != HINT_NONE &&
            (own == HINT_NONE || own == hint || split_hint_exact(path_name(folder.text)) != HINT_NONE))
            return path_join("", path_name(folder.text));
    }
    return path_join("", split_hint_name(own));
}

bool shard_subsets_find(struct subsets *subsets, const struct stock *stock, bool tars, struct error *err)
{
    size_t first = subsets->count;
    for (size_t i = 0; i < stock->others.count; i++) {
        const char *path = stock->others.items[i];
        enum format format = has_extension(path, ANNOTATION_EXTENSIONS) || is_unpacked_already(path)
                                 ? FORMAT_NONE
                                 : shard_format(path);
        if (!format || (format == FORMAT_TAR && !tars)) continue;
        struct path name = split_of(path, strlen(stock->folders[0].path)), folder = path_parent(path);
        struct subset *subset = NULL;
        FOR_EACH_SUBSET (subsets, known)
            if (known >= subsets->items + first && known->format == format &&
                strcmp(known->name, name.text) == 0 &&
                strcmp(path_parent(known->path.text).text, folder.text) == 0)
                subset = known;
        if (!subset) subset = subsets_add(subsets, format, name.text, path, err);
        if (!subset || !names_add(&subset->shards, path, err)) return false;
    }
    return true;
}

bool shard_subsets_match(struct subsets *subsets, const char *pattern, struct error *err)
{
    struct subset *subset = subsets_add(subsets, FORMAT_NONE, "", "", err);
    if (!subset || !path_expand(pattern, &subset->shards, err)) return false;
    if (subset->shards.count == 0) return error_usage(err, "no file matches %s; check the pattern", pattern);
    /* Opening a pipe would wait for its writer. */
    for (size_t i = 0; i < subset->shards.count; i++)
        if (!path_is_file(subset->shards.items[i]))
            return error_usage(
                err, "%s matches %s, which is not a plain file; give a pattern that matches only shards",
                pattern, subset->shards.items[i]);
    subset->path = path_join("", subset->shards.items[0]);
    subset->format = shard_format(subset->path.text);
    for (size_t i = 0; i < subset->shards.count; i++)
        if (!subset->format || shard_format(subset->shards.items[i]) != subset->format)
            return error_usage(err, "%s matches %s; give a pattern that matches only shards of one format",
                               pattern, subset->shards.items[i]);
    return true;
}
