/* Walks the pickle's containers and collects the tensors in them. Any other object is passed over. */
#include "vision/weights/formats/torch_file.h"

#include <inttypes.h>
#include <stdlib.h>

#include "common/util.h"
#include "vision/weights/formats/torch_storage.h"

enum {
    MAX_DEPTH = 32,
    MAX_NAME_BYTES = 1024,
    /* Tensors may share a storage, or repeat its elements. This bounds what a small file can grow to. */
    MAX_GROWTH = 8,
    SPARE_BYTES = 1 << 20,
};

struct walk {
    const struct torch_archive *archive;
    VECTOR(struct file_tensor) tensors;
    char name[MAX_NAME_BYTES];
    const struct pickle_value *path[MAX_DEPTH]; /* The containers around the value at hand. */
    size_t visits, bytes_left;
    const struct pickle_value *first_class; /* Of an object that was passed over. */
};

bool torch_file_recognize(const void *content, size_t bytes)
{
    enum { PROTO = 0x80, FIRST_ZIP_NAME_BYTES = 1024 };
    static const char pickle_name[] = "/data.pkl";
    const unsigned char *start = content;
    if (bytes < 4) return false;
    if (start[0] == PROTO) return start[1] >= 2 && start[1] <= 5;
    /* TorchScript puts its pickle after the storages. */
    const void *head = memmem(content, MIN_OF(bytes, FIRST_ZIP_NAME_BYTES), "/data/0", strlen("/data/0"));
    return memcmp(content, "PK\3\4", 4) == 0 &&
           memmem(content, head ? bytes : MIN_OF(bytes, FIRST_ZIP_NAME_BYTES), pickle_name,
                  strlen(pickle_name));
}

static bool is_rebuilder(const struct pickle_value *function, const char *name)
{
    return pickle_is_name(function, "torch._utils", name);
}

/* The arguments (storage, offset, shape, strides) if the value is a tensor; else NULL. */
static const struct pickle_value *tensor_arguments(const struct pickle_value *value)
{
    if (value->kind != PICKLE_CALL) return NULL;
    if (is_rebuilder(value->first, "_rebuild_parameter") ||
        is_rebuilder(value->first, "_rebuild_parameter_with_state"))
        value = pickle_item(value->second, 0);
    if (value->kind != PICKLE_CALL) return NULL;
    const struct pickle_value *function = value->first, *arguments = value->second;
    /* A subclass of Tensor, or a tensor with attributes: (function, class, arguments, attributes). */
    if (pickle_is_name(function, "torch._tensor", "_rebuild_from_type_v2")) {
        function = pickle_item(arguments, 0);
        arguments = pickle_item(arguments, 2);
    }
    /* The last two have bytes or small integers for elements, and so come out as ELEMENT_OTHER. */
    bool known = is_rebuilder(function, "_rebuild_tensor") || is_rebuilder(function, "_rebuild_tensor_v2") ||
                 is_rebuilder(function, "_rebuild_tensor_v3") || is_rebuilder(function, "_rebuild_qtensor");
    return known ? arguments : NULL;
}

static bool read_size(const struct pickle_value *value, uint64_t *size)
{
    *size = (uint64_t)value->integer;
    return value->kind == PICKLE_INTEGER && value->integer >= 0;
}

/* Points `tensor` at its first element. False if any element lies outside the storage. */
static bool locate(const struct walk *walk, const struct pickle_value *arguments, struct file_tensor *tensor,
                   uint64_t strides[MAX_FILE_RANK])
{
    const struct pickle_value *shape = pickle_item(arguments, 2), *steps = pickle_item(arguments, 3);
    struct torch_storage storage;
    uint64_t first = 0;
    if (!torch_archive_find(walk->archive, pickle_item(arguments, 0), &storage) ||
        !read_size(pickle_item(arguments, 1), &first) || shape->kind != PICKLE_SEQUENCE ||
        shape->items.count > MAX_FILE_RANK)
        return false;
    tensor->type = storage.type;
    tensor->rank = (uint32_t)shape->items.count;
    tensor->data = storage.data;
    for (uint32_t axis = 0; axis < tensor->rank; axis++)
        if (!read_size(pickle_item(shape, axis), &tensor->shape[axis]) ||
            !read_size(pickle_item(steps, axis), &strides[axis]))
            return false;
    if (!file_tensor_count(tensor)) return false;
    if (tensor->count == 0 || tensor->type == ELEMENT_OTHER) return true;

    uint64_t last = first, reach = 0;
    for (uint32_t axis = 0; axis < tensor->rank; axis++)
        if (__builtin_mul_overflow(tensor->shape[axis] - 1, strides[axis], &reach) ||
            __builtin_add_overflow(last, reach, &last))
            return false;
    if (last >= storage.bytes / storage.element_bytes) return false;
    tensor->data = storage.data + first * storage.element_bytes;
    tensor->bytes = tensor->count * storage.element_bytes;
    return true;
}

static bool is_row_major(const struct file_tensor *tensor, const uint64_t *strides)
{
    uint64_t expected = 1;
    for (uint32_t axis = tensor->rank; axis-- > 0; expected *= tensor->shape[axis])
        if (tensor->shape[axis] > 1 && strides[axis] != expected) return false;
    return true;
}

static bool add_tensor(struct walk *walk, const struct pickle_value *arguments, int depth, struct error *err)
{
    struct file_tensor tensor = {.container = depth ? (uintptr_t)walk->path[depth - 1] : 0};
    uint64_t strides[MAX_FILE_RANK] = {0};
    if (!locate(walk, arguments, &tensor, strides))
        return error_fail(err, "its entry for %.100s is malformed; fetch the file again", walk->name);
    if (walk->tensors.count == MAX_FILE_TENSORS)
        return error_fail(err, "it has more than %d tensors; give one model's weights", MAX_FILE_TENSORS);
    if (tensor.bytes > walk->bytes_left)
        return error_fail(err, "its tensors are over %d times as large as their data; save one model alone",
                          MAX_GROWTH);
    walk->bytes_left -= tensor.bytes;
    tensor.name = strdup(walk->name);
    /* A model that was trained as channels_last is saved so. */
    if (tensor.name &&
        (tensor.bytes == 0 || is_row_major(&tensor, strides) || file_tensor_gather(&tensor, strides)) &&
        VECTOR_PUSH(&walk->tensors, tensor))
        return true;
    free(tensor.name);
    free(tensor.owned);
    return error_fail(err, "no memory to read it; free some");
}

static bool visit(struct walk *walk, const struct pickle_value *value, int depth, struct error *err);

/* A key that is no string or integer goes by its position. */
static bool visit_item(struct walk *walk, const struct pickle_value *key, size_t position,
                       const struct pickle_value *value, int depth, struct error *err)
{
    if (++walk->visits > MAX_PICKLE_INSTRUCTIONS)
        return error_fail(err, "its containers hold more than %d items; save the model's state_dict() alone",
                          MAX_PICKLE_INSTRUCTIONS);
    if (value->kind != PICKLE_SEQUENCE && value->kind != PICKLE_DICT && value->kind != PICKLE_CALL)
        return true;
    size_t used = strlen(walk->name), room = sizeof walk->name - used;
    const char *dot = used ? "." : "";
    int added =
        key && key->kind == PICKLE_STRING
            ? snprintf(walk->name + used, room, "%s%.*s", dot, (int)MIN_OF(key->length, room), key->text)
            : snprintf(walk->name + used, room, "%s%" PRId64, dot,
                       key && key->kind == PICKLE_INTEGER ? key->integer : (int64_t)position);
    if ((size_t)added >= room || depth + 1 == MAX_DEPTH)
        return error_fail(err,
                          "its %.100s is nested over %d deep, or has a name of over %d bytes; save the "
                          "model's state_dict() alone",
                          walk->name, MAX_DEPTH - 1, MAX_NAME_BYTES - 1);
    bool valid = visit(walk, value, depth + 1, err);
    walk->name[used] = '\0';
    return valid;
}

static bool visit(struct walk *walk, const struct pickle_value *value, int depth, struct error *err)
{
    const struct pickle_value *arguments = tensor_arguments(value);
    if (arguments) return add_tensor(walk, arguments, depth, err);
    for (int i = 0; i < depth; i++)
        if (walk->path[i] == value) return true;
    walk->path[depth] = value;

    bool valid = true;
    if (value->kind == PICKLE_SEQUENCE) {
        for (size_t i = 0; valid && i < value->items.count; i++)
            valid = visit_item(walk, NULL, i, pickle_item(value, i), depth, err);
        return valid;
    }
    for (size_t i = 0; valid && i < value->items.count; i += 2)
        valid = visit_item(walk, pickle_item(value, i), i / 2, pickle_item(value, i + 1), depth, err);
    if (value->kind != PICKLE_CALL) return valid;
    if (!pickle_is_name(value->first, "collections", "OrderedDict")) {
        /* Before PyTorch 1.6, a module's class was a reference: ("module", class, file, source). */
        const struct pickle_value *class_name =
            value->first->kind == PICKLE_REFERENCE ? pickle_item(value->first->first, 1) : value->first;
        if (!walk->first_class && class_name->kind == PICKLE_NAME) walk->first_class = class_name;
        return valid;
    }
    /* Python 2 made an OrderedDict from a list of pairs. */
    const struct pickle_value *pairs = pickle_item(value->second, 0);
    for (size_t i = 0; valid && i < pairs->items.count; i++) {
        const struct pickle_value *pair = pickle_item(pairs, i);
        valid = visit_item(walk, pickle_item(pair, 0), i, pickle_item(pair, 1), depth, err);
    }
    return valid;
}

static bool refuse_without_tensors(const struct walk *walk, struct error *err)
{
    const struct pickle_value *name = walk->first_class ? walk->first_class->second : NULL;
    if (!name || name->kind != PICKLE_STRING)
        return error_fail(err, "it holds no tensors; save the model's state_dict() with torch.save");
    return error_fail(err,
                      "it holds a Python object (%.*s), which only its own code can rebuild; save the "
                      "model's state_dict() instead",
                      (int)MIN_OF(name->length, 100), name->text);
}

bool torch_file_parse(struct tensor_file *file, const void *content, size_t bytes, struct error *err)
{
    struct torch_archive archive;
    bool valid = torch_archive_open(&archive, file, content, bytes, err);
    struct walk walk = {.archive = &archive, .bytes_left = archive.total_bytes * MAX_GROWTH + SPARE_BYTES};
    valid = valid && visit(&walk, archive.root, 0, err) &&
            (walk.tensors.count > 0 || refuse_without_tensors(&walk, err));
    file->tensors = walk.tensors.items;
    file->count = walk.tensors.count;
    torch_archive_close(&archive);
    return valid;
}
