/* The first byte chooses a format, and the rest becomes its files; the data set is then opened and read.
 * Checksums are put right for some choices, or the fuzzer would never get past them. */
#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "common/crc32c.h"
#include "common/log.h"
#include "common/util.h"
#include "feeder/data/shard.h"
#include "feeder/pipeline.h"

enum choice { LIST, LABEL_FILE, JSON_LIST, CLASS_FILE, ANY_FILE, EXAMPLE, TAR, IDX, CIFAR, CHOICES };
enum { SIDE = 4, MAX_INPUT_BYTES = 1 << 14, CIFAR_RECORD_BYTES = 3073, TAR_SUM_AT = 148 };

static struct path root;

static void put(const char *name, const void *data, size_t size)
{
    FILE *file = fopen(path_join(root.text, name).text, "wbe");
    if (!file || fwrite(data, 1, size, file) != size || fclose(file) != 0) abort();
}

static void make_folders(void)
{
    log_set_level(LOG_NOTHING);
    struct path outer = path_join(getenv("TMPDIR") ? getenv("TMPDIR") : "/tmp", "fuzz-dataset");
    root = path_join(outer.text, "data");
    mkdir(outer.text, 0700);
    static const char *const folders[] = {"", "classes", "classes/cat", "classes/n01440764", "flat"};
    for (size_t i = 0; i < COUNT_OF(folders); i++) mkdir(path_join(root.text, folders[i]).text, 0700);
    static const char *const images[] = {"classes/cat/a.jpg", "classes/n01440764/b.jpg", "flat/a.jpg",
                                         "flat/b c.png", "flat/1.JPEG"};
    for (size_t i = 0; i < COUNT_OF(images); i++) put(images[i], "?", 1);
}

/* A list may name any file; these name only the ones above. */
static void confine_paths(uint8_t *text, size_t size)
{
    for (size_t i = 0; i < size; i++)
        if ((text[i] == '/' || text[i] == '\\') && !(i > 0 && isalpha(text[i - 1]))) text[i] = '_';
}

static void put_record(const uint8_t *example, size_t size)
{
    static uint8_t record[MAX_INPUT_BYTES + 16];
    uint64_t length = size;
    uint32_t length_crc = crc32c_masked(&length, sizeof length), crc = crc32c_masked(example, size);
    memcpy(record, &length, 8);
    memcpy(record + 8, &length_crc, 4);
    memcpy(record + 12, example, size);
    memcpy(record + 12 + size, &crc, 4);
    put("shard", record, size + 16);
}

static void mend_tar_sums(uint8_t *tar, size_t size)
{
    for (uint8_t *block = tar; block + TAR_BLOCK_BYTES <= tar + size; block += TAR_BLOCK_BYTES) {
        if (!isdigit(block[TAR_SUM_AT])) continue;
        memset(block + TAR_SUM_AT, ' ', 8);
        unsigned sum = 0;
        for (size_t i = 0; i < TAR_BLOCK_BYTES; i++) sum += block[i];
        snprintf((char *)block + TAR_SUM_AT, 8, "%06o", sum);
    }
}

/* Returns the name to give as --data. */
static const char *put_files(enum choice choice, uint8_t *bytes, size_t size, struct data_settings *data)
{
    size_t label_bytes = MIN_OF(size, 12);
    bool compressed = size >= 2 && (big16(bytes) == 0x1f8b || big16(bytes) == 0x789c);
    if (choice < ANY_FILE || (choice == ANY_FILE && !compressed)) confine_paths(bytes, size);
    switch (choice) {
    case LIST: put("list.txt", bytes, size); return "list.txt";
    case LABEL_FILE: put("flat/labels.txt", bytes, size); return "flat";
    case JSON_LIST: put("list.jsonl", bytes, size); return "list.jsonl";
    case CLASS_FILE:
        put("names", bytes, size);
        copy_text(data->classes, sizeof data->classes, path_join(root.text, "names").text);
        return "classes";
    case EXAMPLE: put_record(bytes, size); return "shard";
    case IDX:
        put("labels-idx1-ubyte", bytes, label_bytes);
        put("images-idx3-ubyte", bytes + label_bytes, size - label_bytes);
        return "images-idx3-ubyte";
    case CIFAR: put("data_batch_1.bin", bytes, CIFAR_RECORD_BYTES + size % 3); return "data_batch_1.bin";
    case TAR: mend_tar_sums(bytes, size); break;
    default: break;
    }
    put("shard", bytes, size);
    return "shard";
}

static void read_samples(const struct dataset *dataset, const struct job *job)
{
    struct error err;
    struct workspace workspace = {0};
    struct pipeline *pipeline = pipeline_create(dataset, job, &(struct feeder_settings){0}, &err);
    for (size_t i = 0; pipeline && i < MIN_OF(dataset->data_info.train_samples, 8); i++) {
        int32_t label;
        uint8_t pixels[SIDE * SIDE * IMAGE_CHANNELS];
        if (pipeline_evaluate(pipeline, &workspace, SPLIT_TRAIN, i, &label, pixels, &err) &&
            label != LABEL_DAMAGED && (uint32_t)label >= dataset->data_info.class_count)
            abort();
    }
    pipeline_destroy(pipeline);
    workspace_free(&workspace);
}

int LLVMFuzzerTestOneInput(const uint8_t *input, size_t size)
{
    if (size == 0 || size > MAX_INPUT_BYTES) return 0;
    if (!root.text[0]) make_folders();
    static uint8_t bytes[MAX_INPUT_BYTES];
    memset(bytes, 0, sizeof bytes);
    memcpy(bytes, input + 1, size - 1);
    /* A bound on the classes keeps a stray large label from making a million of them. */
    struct job job = {0};
    *vision_of(&job) = (struct vision_options){
        .model.num_classes = 300, .data = {.image_size = SIDE, .crop_fraction = 1, .max_pixels = 1 << 12}};
    vision_of(&job)->data.first_label = (enum first_label)(input[0] / CHOICES % 3);
    vision_of(&job)->data.val_split_fallback = input[0] & 0x80 ? 0.5 : 0;
    const char *name = put_files(input[0] % CHOICES, bytes, size - 1, &vision_of(&job)->data);
    copy_text(vision_of(&job)->data.path, sizeof vision_of(&job)->data.path, path_join(root.text, name).text);

    struct error err;
    struct dataset *dataset = dataset_open(&job, &err);
    if (dataset) read_samples(dataset, &job);
    dataset_close(dataset);
    return 0;
}
