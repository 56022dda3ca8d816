/* WebDataset: the members NAME.jpg and NAME.cls, or NAME.json, make one sample. Members are read by hand,
 * since what is wanted is where their bytes lie. */
#include <ctype.h>
#include <inttypes.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/util.h"
#include "feeder/data/shard.h"
#include "feeder/data/text.h"

enum { NAME_BYTES = 100, SIZE_AT = 124, SUM_AT = 148, TYPE_AT = 156, MAGIC_AT = 257, PREFIX_AT = 345 };
enum { SIZE_BYTES = 12, SUM_BYTES = 8, PREFIX_BYTES = 155, MAX_TEXT_BYTES = 1 << 20, LABEL_BYTES = 256 };

struct member {
    char type;
    uint64_t offset, size;
    struct path name;
};

/* Images and labels are paired at the end, since `tar` does not keep them together unless told to. */
struct contents {
    struct names images, labels;
    struct shard_entry *entries; /* One for each image. */
    size_t entry_capacity;
    struct string_map label_of, image_of; /* By the name less its extension; by the whole name. */
    struct string_map label_of_sample;    /* By the name up to its first dot. */
    struct string_map split_of;           /* Of samples whose JSON names a split; keyed like label_of. */
};

/* The image that suits a label best so far. `rival` is a later one that suits it as well, or 0. */
struct claim {
    size_t image, rival;
    int fit;
};

static uint64_t read_octal(const uint8_t *field, size_t size)
{
    uint64_t value = 0;
    size_t i = 0;
    while (i < size && field[i] == ' ') i++;
    for (; i < size && field[i] >= '0' && field[i] <= '7'; i++) value = value * 8 + (field[i] - '0');
    return value;
}

static uint64_t header_sum(const uint8_t *header)
{
    uint64_t sum = 0;
    for (size_t i = 0; i < TAR_BLOCK_BYTES; i++)
        sum += i >= SUM_AT && i < SUM_AT + SUM_BYTES ? ' ' : header[i];
    return sum;
}

bool tar_is_recognised(struct bytes start)
{
    return start.size >= TAR_BLOCK_BYTES &&
           header_sum(start.data) == read_octal(start.data + SUM_AT, SUM_BYTES);
}

static bool is_blank(const uint8_t *header)
{
    return header[0] == 0 && memcmp(header, header + 1, TAR_BLOCK_BYTES - 1) == 0;
}

static void read_header(const uint8_t *header, uint64_t offset, struct member *member)
{
    member->type = (char)header[TYPE_AT];
    member->offset = offset + TAR_BLOCK_BYTES;
    member->size = read_octal(header + SIZE_AT, SIZE_BYTES);
    if (member->name.text[0]) return; /* A long name came before. */
    bool prefixed = memcmp(header + MAGIC_AT, "ustar", 6) == 0 && header[PREFIX_AT];
    snprintf(member->name.text, sizeof member->name.text, "%.*s%s%.*s", prefixed ? PREFIX_BYTES : 0,
             (const char *)header + PREFIX_AT, prefixed ? "/" : "", NAME_BYTES, (const char *)header);
}

/* Finds a GNU long name or a pax "path" record in a member that describes the next one. */
static void read_long_name(char type, struct bytes data, struct path *name)
{
    if (type == 'x') {
        const uint8_t *key = memmem(data.data, data.size, " path=", 6);
        const uint8_t *end = key ? memchr(key, '\n', data.size - (size_t)(key - data.data)) : NULL;
        if (!end) return;
        data = (struct bytes){key + 6, (size_t)(end - key) - 6};
    }
    copy_text(name->text, MIN_OF(data.size + 1, sizeof name->text), (const char *)data.data);
}

static void read_json(struct bytes data, char label[LABEL_BYTES], enum split_hint *split)
{
    static const char *const keys[] = {"label", "cls", "class", "class_id", "category"};
    json_t *root = json_loadb((const char *)data.data, data.size, JSON_DECODE_ANY, NULL), *value = root;
    for (size_t i = 0; json_is_object(value) && i < COUNT_OF(keys); i++)
        if (json_object_get(root, keys[i])) value = json_object_get(root, keys[i]);
    if (json_array_size(value) == 1) value = json_array_get(value, 0);
    if (json_array_size(value) > 1) copy_text(label, LABEL_BYTES, "[..., ...]");
    if (json_is_integer(value)) snprintf(label, LABEL_BYTES, "%lld", json_integer_value(value));
    if (json_is_string(value)) copy_text(label, LABEL_BYTES, json_string_value(value));
    const char *split_name = json_string_value(json_object_get(root, "split"));
    if (split_name) *split = split_hint_within(split_name);
    json_decref(root);
}

static bool add_label(struct contents *contents, struct member *member, struct bytes data, struct error *err)
{
    char text[LABEL_BYTES] = "";
    bool json = has_extension(member->name.text, "json");
    enum split_hint split = HINT_NONE;
    if (json)
        read_json(data, text, &split);
    else
        copy_text(text, MIN_OF(data.size + 1, sizeof text), (const char *)data.data);
    text[strcspn(text, "\r\n")] = '\0';
    const char *label = text_trim(text);
    *strrchr(member->name.text, '.') = '\0';
    if (split != HINT_NONE && !string_map_add(&contents->split_of, member->name.text, split, err))
        return false;
    if (!label[0]) return true;
    int64_t *earlier = string_map_find(&contents->label_of, member->name.text),
            place = (int64_t)contents->labels.count;
    if (earlier && !json) *earlier = place;
    if (!names_add(&contents->labels, label, err) ||
        !string_map_add(&contents->label_of, member->name.text, place, err))
        return false;
    char *dot = strchr(path_name(member->name.text), '.');
    if (!dot) return true;
    *dot = '\0';
    /* Names like 1.5.jpg and 1.6.cls are different samples, and so are two labels under one key. */
    int64_t *other = string_map_find(&contents->label_of_sample, member->name.text);
    if (other) *other = -1;
    return isdigit((unsigned char)dot[1]) ||
           string_map_add(&contents->label_of_sample, member->name.text, place, err);
}

static bool add_image(struct contents *contents, const struct member *member, const char *path,
                      struct error *err)
{
    size_t place = contents->images.count;
    if (string_map_find(&contents->image_of, member->name.text))
        return error_usage(err, "%s holds %s twice; give each sample a name of its own", path,
                           member->name.text);
    if (!array_reserve(&contents->entries, &contents->entry_capacity, place + 1, sizeof *contents->entries,
                       err))
        return false;
    contents->entries[place] = (struct shard_entry){.offset = member->offset, .size = member->size};
    return names_add(&contents->images, member->name.text, err) &&
           string_map_add(&contents->image_of, member->name.text, (int64_t)place, err);
}

static bool take_member(struct shard *shard, struct contents *contents, struct member *member,
                        struct error *err)
{
    const char *name = member->name.text;
    /* Fails for a member that is cut short, without reading it. */
    if (!shard_peek(shard, member->offset + member->size, 0, err)) return false;
    bool describes_next = member->type == 'L' || member->type == 'x';
    bool wanted = (member->type == '0' || member->type == '\0') && !is_litter(path_name(name)) &&
                  !strstr(name, "__MACOSX/");
    if ((member->type == '1' || member->type == '2') && has_image_extension(name))
        return error_usage(err,
                           "%s holds %s as a link; pack it again with tar --dereference --hard-dereference",
                           shard->source.path, name);
    bool ok = !wanted || !has_image_extension(name) || add_image(contents, member, shard->source.path, err);
    struct path next_name = {""};
    if (ok && member->size <= MAX_TEXT_BYTES &&
        (describes_next || (wanted && has_extension(name, "cls class label json")))) {
        struct bytes data = {shard_peek(shard, member->offset, member->size, err), member->size};
        ok = data.data && (describes_next || add_label(contents, member, data, err));
        if (ok && describes_next) read_long_name(member->type, data, &next_name);
    }
    member->name = next_name;
    return ok;
}

static bool read_members(struct shard *shard, struct contents *contents, struct error *err)
{
    struct member member = {0};
    for (uint64_t offset = 0; offset < shard->size;) {
        const uint8_t *header = shard_peek(shard, offset, TAR_BLOCK_BYTES, err);
        if (!header) return false;
        /* Blank blocks end an archive, but another may have been appended. */
        if (is_blank(header)) {
            offset += TAR_BLOCK_BYTES;
            continue;
        }
        if (!tar_is_recognised((struct bytes){header, TAR_BLOCK_BYTES}))
            return error_fail(err, "%s is corrupt at byte %" PRIu64 "; fetch it again", shard->source.path,
                              offset);
        read_header(header, offset, &member);
        if (!take_member(shard, contents, &member, err)) return false;
        offset = member.offset + round_up(member.size, TAR_BLOCK_BYTES);
    }
    return true;
}

/* NAME.left.png belongs to NAME.left.cls, or else to NAME.cls, or else to a NAME.*.cls. Returns the label's
 * place, or -1, and how well the image suits it: best with the same name, then if it is called the input. */
static int64_t find_label(const struct contents *contents, const char *name, int *fit)
{
    struct path key = path_join("", name);
    const int64_t *place = NULL;
    *fit = 0;
    for (char *dot; !place && (dot = strrchr(key.text, '.')) && !strchr(dot, '/');) {
        if (*fit == 0)
            *fit = 3;
        else
            *fit = is_one_of(dot + 1, "input image img rgb") ? 2 : 1;
        *dot = '\0';
        place = string_map_find(&contents->label_of, key.text);
    }
    if (!place) place = string_map_find(&contents->label_of_sample, key.text);
    return place ? *place : -1;
}

/* For each label, the image that suits it best. A sample's further images, such as masks, are left out. */
static bool choose_images(const struct shard *shard, const struct contents *contents, struct claim *claims,
                          struct error *err)
{
    for (size_t i = 0; i < contents->images.count; i++) {
        int fit;
        int64_t place = find_label(contents, contents->images.items[i], &fit);
        if (place >= 0 && fit > claims[place].fit)
            claims[place] = (struct claim){.image = i, .fit = fit};
        else if (place >= 0 && fit == claims[place].fit)
            claims[place].rival = i;
    }
    for (const struct claim *claim = claims; claim < claims + contents->labels.count; claim++)
        if (claim->rival)
            return error_usage(err,
                               "%s has both %s and %s for one label; name the image to train on like its "
                               "label, as in NAME.jpg and NAME.cls",
                               shard->source.path, contents->images.items[claim->image],
                               contents->images.items[claim->rival]);
    return true;
}

/* From NAME.left.json or NAME.json, for NAME.left.png. */
static enum split_hint find_split(const struct contents *contents, const char *name)
{
    struct path key = path_join("", name);
    const int64_t *split = NULL;
    for (char *dot; !split && (dot = strrchr(path_name(key.text), '.'));) {
        *dot = '\0';
        split = string_map_find(&contents->split_of, key.text);
    }
    return split ? (enum split_hint) * split : HINT_NONE;
}

static bool pair_image(struct shard *shard, struct contents *contents, const struct claim *claims,
                       size_t image, struct error *err)
{
    const char *name = contents->images.items[image];
    int fit;
    int64_t place = find_label(contents, name, &fit);
    struct shard_entry *entry = &contents->entries[image];
    entry->split = find_split(contents, name);
    if (place < 0) {
        entry->flags = ENTRY_UNLABELLED;
        return shard_add(shard, entry, name, "", err);
    }
    if (claims[place].image != image) return true;
    const char *label = contents->labels.items[place];
    if (text_to_integer(label, &entry->number)) entry->flags = ENTRY_NUMBERED;
    return shard_add(shard, entry, name, entry->flags ? "" : label, err);
}

bool tar_scan(struct shard *shard, struct error *err)
{
    struct contents contents = {0};
    bool ok = read_members(shard, &contents, err);
    if (ok && contents.images.count == 0)
        ok = error_usage(err, "%s holds no images; if it is an archive of other data files, unpack it",
                         shard->source.path);
    struct claim *claims = calloc(contents.labels.count + 1, sizeof *claims);
    ok = ok && (claims || error_fail(err, "no memory for %s; free some memory", shard->source.path)) &&
         choose_images(shard, &contents, claims, err);
    for (size_t i = 0; ok && i < contents.images.count; i++)
        ok = pair_image(shard, &contents, claims, i, err);
    free(claims);
    string_map_free(&contents.label_of_sample);
    string_map_free(&contents.split_of);
    names_free(&contents.images);
    names_free(&contents.labels);
    free(contents.entries);
    string_map_free(&contents.label_of);
    string_map_free(&contents.image_of);
    return ok;
}
