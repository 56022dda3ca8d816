/* cudnn.c: cuDNN's backend descriptors, as far as one convolution needs them. The heuristics put every kind
 * of unsuitable engine ahead of the right one, and those engines really do what their notes warn of. */
#include <cudnn_graph.h>
#include <stdio.h>
#include <string.h>

#include "common/util.h"
#include "tests/gpu/stand_in/convolution.h"

#define NOTE(name) (1U << CUDNN_NUMERICAL_NOTE_##name)

static const struct engine {
    const char *name;
    unsigned numerical;
    float milliseconds;
    int64_t workspace_bytes;
    bool fallback, compiles, refuses, fails_to_run;
    bool is_rival; /* It has other bits, and is the fastest unless STAND_IN_SLOW_RIVAL is 1. */
} engines[] = {
    {"engine with atomics", NOTE(TENSOR_CORE) | NOTE(NONDETERMINISTIC), 3, .workspace_bytes = 0},
    {"engine with 16-bit sums", NOTE(TENSOR_CORE) | NOTE(REDUCED_PRECISION_REDUCTION), 1,
     .workspace_bytes = 0},
    {"engine with rounded inputs", NOTE(DOWN_CONVERT_INPUTS), 1, .workspace_bytes = 0},
    {"engine that is compiled", NOTE(TENSOR_CORE), 2, 512, .compiles = true},
    {"engine that refuses", NOTE(TENSOR_CORE), 1, .refuses = true},
    {"engine that is greedy", NOTE(TENSOR_CORE), 1, .workspace_bytes = (int64_t)1 << 36},
    {"engine that fails to run", NOTE(TENSOR_CORE), 1, .fails_to_run = true},
    {"engine with tensor cores", NOTE(TENSOR_CORE), 4, .workspace_bytes = 1040},
    {"rival engine", NOTE(TENSOR_CORE), 3.5F, .workspace_bytes = 2080, .is_rival = true},
    {"plain engine with atomics", NOTE(NONDETERMINISTIC), 9, .fallback = true},
    {"plain engine", 0, 8, .fallback = true},
};

/* Which descriptor has an attribute, and its type. */
#define HAS(descriptor, attribute, type)                                                                     \
    {                                                                                                        \
        CUDNN_BACKEND_##descriptor##_DESCRIPTOR, CUDNN_ATTR_##attribute, CUDNN_TYPE_##type                   \
    }
static const struct attribute_rule {
    cudnnBackendDescriptorType_t owner;
    cudnnBackendAttributeName_t name;
    cudnnBackendAttributeType_t type;
} rules[] = {
    HAS(TENSOR, TENSOR_DATA_TYPE, DATA_TYPE),
    HAS(TENSOR, TENSOR_DIMENSIONS, INT64),
    HAS(TENSOR, TENSOR_STRIDES, INT64),
    HAS(TENSOR, TENSOR_UNIQUE_ID, INT64),
    HAS(TENSOR, TENSOR_BYTE_ALIGNMENT, INT64),
    HAS(CONVOLUTION, CONVOLUTION_COMP_TYPE, DATA_TYPE),
    HAS(CONVOLUTION, CONVOLUTION_CONV_MODE, CONVOLUTION_MODE),
    HAS(CONVOLUTION, CONVOLUTION_SPATIAL_DIMS, INT64),
    HAS(CONVOLUTION, CONVOLUTION_PRE_PADDINGS, INT64),
    HAS(CONVOLUTION, CONVOLUTION_POST_PADDINGS, INT64),
    HAS(CONVOLUTION, CONVOLUTION_DILATIONS, INT64),
    HAS(CONVOLUTION, CONVOLUTION_FILTER_STRIDES, INT64),
#define PASS(descriptor, pass, x, w, y)                                                                      \
    HAS(OPERATION_CONVOLUTION_##descriptor, OPERATION_CONVOLUTION_##pass##_##x, BACKEND_DESCRIPTOR),         \
        HAS(OPERATION_CONVOLUTION_##descriptor, OPERATION_CONVOLUTION_##pass##_##w, BACKEND_DESCRIPTOR),     \
        HAS(OPERATION_CONVOLUTION_##descriptor, OPERATION_CONVOLUTION_##pass##_##y, BACKEND_DESCRIPTOR),     \
        HAS(OPERATION_CONVOLUTION_##descriptor, OPERATION_CONVOLUTION_##pass##_CONV_DESC,                    \
            BACKEND_DESCRIPTOR),                                                                             \
        HAS(OPERATION_CONVOLUTION_##descriptor, OPERATION_CONVOLUTION_##pass##_ALPHA, FLOAT),                \
        HAS(OPERATION_CONVOLUTION_##descriptor, OPERATION_CONVOLUTION_##pass##_BETA, FLOAT)
    PASS(FORWARD, FORWARD, X, W, Y),
    PASS(BACKWARD_DATA, BWD_DATA, DX, W, DY),
    PASS(BACKWARD_FILTER, BWD_FILTER, X, DW, DY),
    HAS(OPERATIONGRAPH, OPERATIONGRAPH_OPS, BACKEND_DESCRIPTOR),
    HAS(OPERATIONGRAPH, OPERATIONGRAPH_HANDLE, HANDLE),
    HAS(ENGINEHEUR, ENGINEHEUR_OPERATION_GRAPH, BACKEND_DESCRIPTOR),
    HAS(ENGINEHEUR, ENGINEHEUR_MODE, HEUR_MODE),
    HAS(EXECUTION_PLAN, EXECUTION_PLAN_ENGINE_CONFIG, BACKEND_DESCRIPTOR),
    HAS(EXECUTION_PLAN, EXECUTION_PLAN_HANDLE, HANDLE),
    HAS(VARIANT_PACK, VARIANT_PACK_DATA_POINTERS, VOID_PTR),
    HAS(VARIANT_PACK, VARIANT_PACK_UNIQUE_IDS, INT64),
    HAS(VARIANT_PACK, VARIANT_PACK_WORKSPACE, VOID_PTR),
    HAS(DEVICEPROP, DEVICEPROP_DEVICE_ID, INT32),
};

/* Each descriptor's attributes, in the order of `rules`. */
enum { TENSOR_TYPE, TENSOR_SIZES, TENSOR_STRIDES, TENSOR_ID, TENSOR_ALIGNMENT };
enum { WINDOW_TYPE, WINDOW_MODE, WINDOW_AXES, WINDOW_BEFORE, WINDOW_AFTER, WINDOW_DILATIONS, WINDOW_STEPS };
enum { OPERATION_WINDOW = ROLE_COUNT, OPERATION_ALPHA, OPERATION_BETA };
enum { SOURCE, HANDLE, MODE = HANDLE };
enum { PACK_POINTERS, PACK_IDS, PACK_WORKSPACE };
enum { MAX_ATTRIBUTES = 7, MAX_VALUES = 4 };

struct cudnnContext {
    int gpu;
    cudaStream_t stream;
};

struct descriptor {
    cudnnBackendDescriptorType_t type;
    bool finalized, has_run;
    struct attribute {
        int64_t count;
        union {
            int64_t integers[MAX_VALUES];
            void *pointers[MAX_VALUES];
            float real;
            int choice;
        };
    } attributes[MAX_ATTRIBUTES];
    struct convolution convolution; /* From an operation on. */
    const struct engine *engine;
};

static const int64_t *integers(const struct descriptor *descriptor, int attribute, int64_t count)
{
    REQUIRE(descriptor->attributes[attribute].count == count, "cuDNN: an attribute has %lld values, not %lld",
            (long long)descriptor->attributes[attribute].count, (long long)count);
    return descriptor->attributes[attribute].integers;
}

static const struct descriptor *part(const struct descriptor *descriptor, int attribute,
                                     cudnnBackendDescriptorType_t type)
{
    const struct descriptor *found = descriptor->attributes[attribute].pointers[0];
    REQUIRE(found && found->finalized && found->type == type,
            "cuDNN: a descriptor is not a finalized one of type %d", type);
    return found;
}

static struct strided_tensor tensor_of(const struct descriptor *descriptor)
{
    const int type = descriptor->attributes[TENSOR_TYPE].choice;
    REQUIRE(type == CUDNN_DATA_FLOAT || type == CUDNN_DATA_HALF || type == CUDNN_DATA_BFLOAT16,
            "cuDNN: data type %d", type);
    struct strided_tensor tensor = {.id = *integers(descriptor, TENSOR_ID, 1),
                                    .alignment = *integers(descriptor, TENSOR_ALIGNMENT, 1),
                                    .type = type == CUDNN_DATA_FLOAT  ? CUDA_R_32F
                                            : type == CUDNN_DATA_HALF ? CUDA_R_16F
                                                                      : CUDA_R_16BF};
    memcpy(tensor.size, integers(descriptor, TENSOR_SIZES, 4), sizeof tensor.size);
    memcpy(tensor.stride, integers(descriptor, TENSOR_STRIDES, 4), sizeof tensor.stride);
    for (int i = 0; i < 4; i++) REQUIRE(tensor.size[i] > 0 && tensor.stride[i] > 0, "cuDNN: an empty tensor");
    return tensor;
}

static void finalize_operation(struct descriptor *operation, enum role result)
{
    const struct descriptor *window = part(operation, OPERATION_WINDOW, CUDNN_BACKEND_CONVOLUTION_DESCRIPTOR);
    REQUIRE(window->attributes[WINDOW_TYPE].choice == CUDNN_DATA_FLOAT &&
                *integers(window, WINDOW_AXES, 1) == 2,
            "cuDNN: a convolution must have two axes and compute in fp32");
    struct convolution *c = &operation->convolution;
    *c = (struct convolution){.result = result,
                              .flips = window->attributes[WINDOW_MODE].choice == CUDNN_CONVOLUTION,
                              .alpha = operation->attributes[OPERATION_ALPHA].real,
                              .beta = operation->attributes[OPERATION_BETA].real};
    for (enum role role = X; role < ROLE_COUNT; role++)
        c->tensors[role] = tensor_of(part(operation, (int)role, CUDNN_BACKEND_TENSOR_DESCRIPTOR));
    const struct strided_tensor *x = &c->tensors[X], *w = &c->tensors[W], *y = &c->tensors[Y];
    REQUIRE(x->type == w->type && x->type == y->type, "cuDNN: tensors of different types");
    REQUIRE(x->id != w->id && x->id != y->id && w->id != y->id, "cuDNN: two tensors have one id");
    REQUIRE(x->size[0] == y->size[0] && w->size[0] == y->size[1] && x->size[1] % w->size[1] == 0 &&
                w->size[0] % (x->size[1] / w->size[1]) == 0,
            "cuDNN: images, channels or groups do not agree");
    for (int axis = 0; axis < 2; axis++) {
        c->step[axis] = integers(window, WINDOW_STEPS, 2)[axis];
        c->dilation[axis] = integers(window, WINDOW_DILATIONS, 2)[axis];
        c->pad_before[axis] = integers(window, WINDOW_BEFORE, 2)[axis];
        const int64_t after = integers(window, WINDOW_AFTER, 2)[axis];
        const int64_t room =
            x->size[2 + axis] + c->pad_before[axis] + after - (w->size[2 + axis] - 1) * c->dilation[axis] - 1;
        REQUIRE(after >= 0 && room >= 0 && c->step[axis] > 0 && room / c->step[axis] + 1 == y->size[2 + axis],
                "cuDNN: the output's size does not follow from the input's");
    }
}

static void require_handle(const struct cudnnContext *handle)
{
    REQUIRE(handle && handle->gpu == current_gpu(), "cuDNN: the handle is not the current GPU's");
}

cudnnStatus_t cudnnBackendFinalize(cudnnBackendDescriptor_t descriptor)
{
    struct descriptor *d = descriptor;
    REQUIRE(!d->finalized, "cuDNN: a descriptor is finalized twice");
    for (size_t i = 0, attribute = 0; i < COUNT_OF(rules); i++)
        if (rules[i].owner == d->type)
            REQUIRE(d->attributes[attribute++].count, "cuDNN: attribute %d is not set", rules[i].name);
    const struct descriptor *source = d->attributes[SOURCE].pointers[0];
    switch (d->type) {
    case CUDNN_BACKEND_OPERATION_CONVOLUTION_FORWARD_DESCRIPTOR: finalize_operation(d, Y); break;
    case CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_DATA_DESCRIPTOR: finalize_operation(d, X); break;
    case CUDNN_BACKEND_OPERATION_CONVOLUTION_BACKWARD_FILTER_DESCRIPTOR: finalize_operation(d, W); break;
    case CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR:
        require_handle(d->attributes[HANDLE].pointers[0]);
        REQUIRE(source && source->finalized && source->convolution.step[0],
                "cuDNN: a graph needs a finalized operation");
        d->convolution = source->convolution;
        break;
    case CUDNN_BACKEND_ENGINEHEUR_DESCRIPTOR:
        d->convolution = part(d, SOURCE, CUDNN_BACKEND_OPERATIONGRAPH_DESCRIPTOR)->convolution;
        break;
    case CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR:
        forbid_in_capture("making a cuDNN plan");
        require_handle(d->attributes[HANDLE].pointers[0]);
        d->convolution = part(d, SOURCE, CUDNN_BACKEND_ENGINECFG_DESCRIPTOR)->convolution;
        d->engine = source->engine;
        if (d->engine->refuses) return CUDNN_STATUS_NOT_SUPPORTED_SHAPE;
        break;
    default: break;
    }
    d->finalized = true;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendSetAttribute(cudnnBackendDescriptor_t descriptor,
                                       cudnnBackendAttributeName_t attributeName,
                                       cudnnBackendAttributeType_t attributeType, int64_t elementCount,
                                       const void *arrayOfElements)
{
    struct descriptor *d = descriptor;
    REQUIRE(!d->finalized && elementCount > 0 && elementCount <= MAX_VALUES,
            "cuDNN: attribute %d cannot be set", attributeName);
    struct attribute *attribute = d->attributes;
    for (const struct attribute_rule *rule = rules; rule < rules + COUNT_OF(rules); rule++) {
        if (rule->owner != d->type) continue;
        if (rule->name == attributeName && rule->type == attributeType) {
            const bool wide = attributeType == CUDNN_TYPE_INT64 || attributeType == CUDNN_TYPE_VOID_PTR ||
                              attributeType == CUDNN_TYPE_HANDLE ||
                              attributeType == CUDNN_TYPE_BACKEND_DESCRIPTOR;
            attribute->count = elementCount;
            memcpy(attribute->integers, arrayOfElements, (size_t)elementCount * (wide ? 8 : 4));
            return CUDNN_STATUS_SUCCESS;
        }
        attribute++;
    }
    misuse("cuDNN: descriptor %d has no attribute %d of type %d", d->type, attributeName, attributeType);
}

static bool engine_supports(const struct engine *engine, const struct convolution *c)
{
    const struct strided_tensor *w = &c->tensors[W];
    if (w->type == CUDA_R_16BF && setting("STAND_IN_CAPABILITY", 90) < 80) return false;
    const int64_t lanes = 16 / (int64_t)type_bytes(w->type), groups = c->tensors[X].size[1] / w->size[1];
    const bool packed = w->size[1] % lanes == 0 && w->size[0] / groups % lanes == 0 && w->alignment >= 16;
    return packed || !(engine->numerical & NOTE(TENSOR_CORE));
}

/* As in cuDNN, a query for the count alone overstates it. */
static int64_t rank_engines(const struct descriptor *heuristics, int64_t most, struct descriptor **configs)
{
    const bool fallback = heuristics->attributes[MODE].choice == CUDNN_HEUR_MODE_FALLBACK;
    int64_t count = 0;
    for (const struct engine *engine = engines; engine < engines + COUNT_OF(engines) && count < most;
         engine++) {
        if (engine->fallback != fallback || !engine_supports(engine, &heuristics->convolution)) continue;
        REQUIRE(configs[count]->type == CUDNN_BACKEND_ENGINECFG_DESCRIPTOR,
                "cuDNN: results need engine configurations");
        configs[count]->convolution = heuristics->convolution;
        configs[count]->engine = engine;
        configs[count++]->finalized = true;
    }
    return most > 0 ? count : (int64_t)COUNT_OF(engines);
}

static int64_t list_notes(unsigned bits, int64_t most, int *notes)
{
    int64_t count = 0;
    for (int note = 0; note < 32 && count < most; note++)
        if (bits >> note & 1) notes[count++] = note;
    return count;
}

cudnnStatus_t cudnnBackendGetAttribute(cudnnBackendDescriptor_t descriptor,
                                       cudnnBackendAttributeName_t attributeName,
                                       cudnnBackendAttributeType_t attributeType,
                                       int64_t requestedElementCount, int64_t *elementCount,
                                       void *arrayOfElements)
{
    const struct descriptor *d = descriptor;
    REQUIRE(d->finalized, "cuDNN: attribute %d is read from a descriptor that is not finalized",
            attributeName);
#define ASKS(owner, attribute, kind)                                                                         \
    (d->type == CUDNN_BACKEND_##owner##_DESCRIPTOR && attributeName == CUDNN_ATTR_##owner##_##attribute &&   \
     attributeType == CUDNN_TYPE_##kind)
    *elementCount = 1;
    if (ASKS(ENGINEHEUR, RESULTS, BACKEND_DESCRIPTOR)) {
        *elementCount = rank_engines(d, requestedElementCount, arrayOfElements);
    } else if (ASKS(ENGINECFG, ENGINE, BACKEND_DESCRIPTOR)) {
        struct descriptor *engine = *(struct descriptor **)arrayOfElements;
        engine->engine = d->engine;
        engine->finalized = true;
    } else if (ASKS(ENGINE, NUMERICAL_NOTE, NUMERICAL_NOTE)) {
        *elementCount = list_notes(d->engine->numerical, requestedElementCount, arrayOfElements);
    } else if (ASKS(ENGINE, BEHAVIOR_NOTE, BEHAVIOR_NOTE)) {
        const unsigned bits = (unsigned)d->engine->compiles << CUDNN_BEHAVIOR_NOTE_RUNTIME_COMPILATION;
        *elementCount = list_notes(bits, requestedElementCount, arrayOfElements);
    } else if (ASKS(DEVICEPROP, JSON_REPRESENTATION, CHAR)) {
        *elementCount =
            snprintf(arrayOfElements, (size_t)requestedElementCount, "{\"deviceName\": \"Stand-in GPU\"}");
    } else {
        REQUIRE(ASKS(EXECUTION_PLAN, WORKSPACE_SIZE, INT64), "cuDNN: attribute %d cannot be read",
                attributeName);
        *(int64_t *)arrayOfElements = d->engine->workspace_bytes;
    }
    return CUDNN_STATUS_SUCCESS;
}

static void bind_tensors(struct convolution *c, const struct descriptor *pack)
{
    const int64_t *ids = integers(pack, PACK_IDS, ROLE_COUNT);
    integers(pack, PACK_POINTERS, ROLE_COUNT);
    for (struct strided_tensor *tensor = c->tensors; tensor < c->tensors + ROLE_COUNT; tensor++) {
        int i = 0;
        while (i < ROLE_COUNT && ids[i] != tensor->id) i++;
        REQUIRE(i < ROLE_COUNT, "cuDNN: a tensor has no address");
        tensor->values =
            untag(pack->attributes[PACK_POINTERS].pointers[i], (size_t)tensor->alignment, "a cuDNN tensor");
    }
    if (c->workspace_bytes > 0)
        c->workspace = untag(pack->attributes[PACK_WORKSPACE].pointers[0], 128, "cuDNN's workspace");
}

static _Thread_local const char *last_words = "";

static cudnnStatus_t refuse(const char *words)
{
    last_words = words;
    return CUDNN_STATUS_NOT_SUPPORTED;
}

cudnnStatus_t cudnnBackendExecute(cudnnHandle_t handle, cudnnBackendDescriptor_t executionPlan,
                                  cudnnBackendDescriptor_t variantPack)
{
    LOCKED;
    struct descriptor *plan = executionPlan;
    const struct descriptor *pack = variantPack;
    require_no_stale_error("cudnnBackendExecute");
    require_handle(handle);
    require_stream(handle->stream, "cudnnBackendExecute");
    REQUIRE(plan->finalized && pack->finalized && plan->type == CUDNN_BACKEND_EXECUTION_PLAN_DESCRIPTOR &&
                pack->type == CUDNN_BACKEND_VARIANT_PACK_DESCRIPTOR &&
                plan->attributes[HANDLE].pointers[0] == handle,
            "cudnnBackendExecute needs a finalized plan of its handle, and a finalized pack");
    REQUIRE(plan->has_run || !is_capturing(handle->stream), "a cuDNN plan first runs inside a capture");
    const struct engine *engine = plan->engine;
    REQUIRE(!(engine->numerical & (NOTE(REDUCED_PRECISION_REDUCTION) | NOTE(DOWN_CONVERT_INPUTS))),
            "the %s runs", engine->name);
    if (engine->fails_to_run || plan->convolution.result == setting("STAND_IN_FAILING_RESULT", -1))
        return refuse("this engine\ncannot run here");
    if (is_capturing(handle->stream) && setting("STAND_IN_BROKEN_CAPTURE", 0))
        return refuse("it cannot be captured");
    struct convolution c = plan->convolution;
    c.skew = engine->is_rival ? 0x1p-10F : 0;
    c.tf32 = engine->numerical & NOTE(TENSOR_CORE) && c.tensors[X].type == CUDA_R_32F;
    c.noisy = engine->numerical & NOTE(NONDETERMINISTIC);
    c.milliseconds = engine->milliseconds + (float)(engine->is_rival * setting("STAND_IN_SLOW_RIVAL", 0));
    c.workspace_bytes = (size_t)engine->workspace_bytes;
    bind_tensors(&c, pack);
    plan->has_run = true;
    tally(engine->name, 1);
    submit(handle->stream, "a convolution", run_convolution, &c, sizeof c);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendCreateDescriptor(cudnnBackendDescriptorType_t descriptorType,
                                           cudnnBackendDescriptor_t *descriptor)
{
    struct descriptor *d = new_bytes(sizeof *d);
    d->type = descriptorType;
    *descriptor = d;
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnBackendDestroyDescriptor(cudnnBackendDescriptor_t descriptor)
{
    free(descriptor);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnCreate(cudnnHandle_t *handle)
{
    forbid_in_capture("cudnnCreate");
    *handle = new_bytes(sizeof **handle);
    (*handle)->gpu = current_gpu();
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnDestroy(cudnnHandle_t handle)
{
    require_handle(handle);
    free(handle);
    return CUDNN_STATUS_SUCCESS;
}

cudnnStatus_t cudnnSetStream(cudnnHandle_t handle, cudaStream_t streamId)
{
    LOCKED;
    require_handle(handle);
    require_stream(streamId, "cudnnSetStream");
    handle->stream = streamId;
    return CUDNN_STATUS_SUCCESS;
}

const char *cudnnGetErrorString(cudnnStatus_t status)
{
    return status == CUDNN_STATUS_SUCCESS ? "CUDNN_STATUS_SUCCESS" : "CUDNN_STATUS_NOT_SUPPORTED";
}

void cudnnGetLastErrorString(char *message, size_t max_size)
{
    copy_text(message, max_size, last_words);
    last_words = "";
}
