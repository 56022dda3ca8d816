#include "common/util.h"
#include "vision/options/options.h"

enum {
    TRAINERS = COMMANDS_WITH_JOB | COMMAND_DATA | COMMAND_BENCH,
    READERS = TRAINERS | COMMAND_EVAL,
    PREPROCESSORS = READERS | COMMAND_PREDICT | COMMAND_EXPORT,
    LOADERS = COMMAND_TRAIN | COMMAND_FEEDER | COMMAND_BENCH,
};

static const char *const interpolations[] = {"bilinear", "bicubic", NULL};
static const char *const transparencies[] = {"grey", "white", "black", "ignore", NULL};
static const char *const bit_depths[] = {"auto", "8", "10", "12", "14", "16", NULL};
static const char *const first_labels[] = {"auto", "0", "1", NULL};
static const char *const label_counts[] = {"auto", "one", "several", NULL};
static const char *const layouts[] = {"auto",          "likeliest",   "tables",        "shards", "folders",
                                      "inner-folders", "inner-names", "class-folders", NULL};
static const char *const samplings[] = {"torchvision", "tensorpack", "tensorflow", NULL};
static const char *const erase_fills[] = {"mean", "noise", NULL};
static const char *const augments[] = {"auto",         "none",         "flip", "pad-crop",
                                       "resized-crop", "scale-jitter", NULL};

#define JOB(member) .offset = VISION(data.member), .role = OPTION_JOB
#define JOB_PATH(member) .type = OPTION_TEXT, .offset = VISION(data.member), .role = OPTION_JOB_PATH
#define AUGMENT(member) JOB(augment.member), .commands = TRAINERS
#define AUGMENTING .only_with = "augment=auto|flip|pad-crop|resized-crop|scale-jitter"

/* clang-format off */
static const struct option options[] = {
    {.name = "data", JOB_PATH(path), .locates_data = true, .commands = READERS | COMMAND_FEEDER, .value_name = "PATH|synthetic",
     .help = "the images: class folders, a list file, TFRecord or tar shards, IDX or CIFAR files"},
    {.name = "val", JOB_PATH(val), .locates_data = true, .commands = TRAINERS | COMMAND_FEEDER, .value_name = "PATH|none",
     .initial_help = "the data's own validation split",
     LABELLED, .help = "the images to evaluate on"},
    {.name = "val-split", .rival = "val", .type = OPTION_REAL, JOB(val_split), .commands = TRAINERS, .max = 0.99,
     .value_name = "FRACTION",
     LABELLED, .help = "hold out this share of each class for evaluation, chosen by the seed"},
    {.name = "val-split-fallback", .type = OPTION_REAL, JOB(val_split_fallback), .commands = TRAINERS, .max = 0.99,
     .value_name = "FRACTION",
     LABELLED, .help = "like --val-split, but only where nothing else provides validation images"},
    {.name = "score-trained", .type = OPTION_BOOL, .offset = VISION(data.score_trained), .role = OPTION_JOB_PATH,
     .commands = READERS, LABELLED, .help = "let images that the weights were trained on count in evaluation"},
    {.name = "labels", JOB_PATH(labels), .commands = READERS | COMMAND_FEEDER, .value_name = "FILE",
     .initial_help = "one found in or beside the folder",
     LABELLED, .help = "the label file for a flat --data folder"},
    {.name = "val-labels", JOB_PATH(val_labels), .commands = TRAINERS | COMMAND_FEEDER, .value_name = "FILE",
     .initial_help = "one found in or beside the folder",
     LABELLED, .help = "the label file for a flat validation folder"},
    {.name = "classes", JOB_PATH(classes), .commands = PREPROCESSORS | COMMAND_FEEDER, .value_name = "FILE",
     .initial_help = "from the data or the weights",
     LABELLED, .help = "class names, one a line, in label order"},
    {.name = "plain-classes", .type = OPTION_BOOL, JOB(plain_classes), .commands = PREPROCESSORS,
     .help = "take each line of a file of class names as it is, even if it looks like a header or has a number"},
    /* A run that goes on does not compare the next eight: the fingerprint covers what they choose. */
    {.name = "layout", .type = OPTION_CHOICE, .offset = VISION(data.layout), .role = OPTION_JOB_PATH,
     .commands = READERS, .initial = "auto", .choices = layouts,
     .help = "which reading of a folder is meant, where it has several"},
    {.name = "images", JOB_PATH(images), .commands = READERS | COMMAND_FEEDER, .value_name = "FOLDER",
     .initial_help = "one found around the table", .help = "the folder that a table's paths start from"},
    {.name = "path-column", JOB_PATH(path_column), .commands = READERS, .value_name = "NAME|N",
     .initial_help = "the one that names images", .help = "a table's column of paths, by heading or counted from 1"},
    {.name = "label-column", JOB_PATH(label_column), .commands = READERS, .value_name = "NAME|N|folder",
     .initial_help = "by the headings",
     LABELLED, .help = "a table's column of labels, or its columns of 0 and 1 with commas between them"},
    {.name = LABELS_PER_IMAGE, .type = OPTION_CHOICE, .offset = VISION(data.labels_per_image), .role = OPTION_JOB_PATH,
     .commands = PREPROCESSORS, .initial = "auto", .choices = label_counts,
     LABELLED, .help = "with several, each class has a probability of its own; auto goes by the table, or by the weights"},
    {.name = "split-column", JOB_PATH(split_column), .commands = READERS, .value_name = "NAME|N|none",
     .initial_help = "one that names splits", .help = "a table's column of splits"},
    {.name = "train-name", JOB_PATH(train_name), .commands = TRAINERS, .value_name = "NAME,...",
     .initial_help = "the one with train in its name",
     .help = "the split to train on: a folder, a table less its extension, or a value of the split column"},
    {.name = "val-name", JOB_PATH(val_name), .commands = READERS, .value_name = "NAME,...",
     .initial_help = "the validation split, or else the test split", LABELLED, .help = "the split to evaluate on"},
    {.name = "first-label", .type = OPTION_CHOICE, JOB(first_label), .commands = READERS, .initial = "auto",
     .choices = first_labels,
     LABELLED, .help = "the number of the first class; auto is 1 for ImageNet-style TFRecords that hold no 0, else 0"},
    {.name = "synthetic-samples", .type = OPTION_INTEGER, JOB(synthetic_samples), .commands = READERS,
     .initial = "1281167", .min = 1, .max = 1e8, .value_name = "N", .help = "the size of --data synthetic"},
    {.name = "shuffle", .type = OPTION_BOOL, JOB(shuffle), .commands = TRAINERS, .initial = "true",
     .help = "take the training images in a new order on each pass"},
    {.name = "balance", .type = OPTION_BOOL, JOB(balance), .added = true, .commands = TRAINERS,
     LABELLED, .help = "draw every class equally often, by repeating the images of rare ones; an epoch keeps its length"},
    {.name = "balance-power", .type = OPTION_REAL, JOB(balance_power), .added = true, .commands = TRAINERS,
     .initial = "1", .max = 1, .only_with = "balance=true", .value_name = "X",
     .help = "draw an image in proportion to its class's size to the power of -X; 0.5 goes half way"},
    {.name = "repeats", .type = OPTION_INTEGER, JOB(repeats), .added = true, .commands = TRAINERS, .initial = "1",
     .min = 1, .max = 64, .value_name = "N",
     LABELLED, .help = "repeated augmentation: a step takes each of its images N times, augmented differently"},
    {.name = "image-size", .type = OPTION_INTEGER, JOB(image_size), .commands = PREPROCESSORS | COMMAND_INSPECT,
     .initial_help = "the model's, or the data's where small and uniform", .min = 1, .max = MAX_IMAGE_SIZE,
     .value_name = "N", .help = "the side of the square that the network sees"},
    {.name = "eval-size", .type = OPTION_INTEGER, JOB(eval_size), .added = true, .commands = PREPROCESSORS,
     .initial_help = "--image-size", .refines = "image-size", .min = 1, .max = MAX_IMAGE_SIZE, .value_name = "N",
     LABELLED, .help = "another side for evaluation, and so for eval, predict and export; a recipe's gives way to your own --image-size"},
    {.name = "crop-fraction", .type = OPTION_REAL, JOB(crop_fraction), .commands = PREPROCESSORS,
     .initial_help = "0.875, or 1 for small uniform images", .min = 0.1, .max = 1, .value_name = "FRACTION",
     .help = "the share of the short side that evaluation's centre crop keeps"},
    {.name = "interpolation", .type = OPTION_CHOICE, JOB(interpolation), .commands = PREPROCESSORS,
     .initial = "bilinear", .choices = interpolations, .help = "the resizing filter, always antialiased"},
    {.name = "mean", .type = OPTION_REALS, JOB(mean), .commands = PREPROCESSORS, .count = IMAGE_CHANNELS,
     .initial = "0.485,0.456,0.406", .max = 1, .value_name = "R,G,B", .help = "subtracted from pixels scaled to 0..1"},
    {.name = "std", .type = OPTION_REALS, JOB(std), .commands = PREPROCESSORS, .count = IMAGE_CHANNELS,
     .initial = "0.229,0.224,0.225", .min = 1e-4, .max = 10, .value_name = "R,G,B",
     .help = "what pixels are then divided by"},
    {.name = "exif-orientation", .type = OPTION_BOOL, JOB(exif_orientation), .commands = PREPROCESSORS,
     .initial = "true", .help = "turn photographs upright as their EXIF tag says"},
    {.name = "transparency", .type = OPTION_CHOICE, JOB(transparency), .commands = PREPROCESSORS, .initial = "grey",
     .choices = transparencies, .help = "the background behind transparent pixels; ignore drops the alpha channel"},
    {.name = "bit-depth", .type = OPTION_CHOICE, JOB(bit_depth), .commands = PREPROCESSORS, .initial = "auto",
     .choices = bit_depths, .help = "the bits in use in 16-bit files; auto takes the fewest that hold an image's values"},
    {.name = "extra-formats", .type = OPTION_BOOL, JOB(extra_formats), .commands = READERS | COMMAND_PREDICT,
     .initial = "true", .help = "read GIF, TIFF, HEIC and AVIF; otherwise such images count as damaged"},
    {.name = "shrink", .type = OPTION_INTEGER, JOB(shrink), .commands = TRAINERS, .max = 65536, .value_name = "N",
     .help = "decode training images at 1/2, 1/4 or 1/8 size where the short side stays at least N; 0 never does"},
    {.name = "max-pixels", .type = OPTION_INTEGER, JOB(max_pixels), .commands = READERS | COMMAND_PREDICT,
     .initial = "128000000", .min = 1, .max = 1e9, .value_name = "N",
     .help = "refuse a larger image, before memory is taken for it"},
    {.name = "augment", .type = OPTION_CHOICE, AUGMENT(kind), .initial = "auto", .choices = augments,
     .help = "how training crops; auto is pad-crop for small uniform images, else resized-crop"},
    {.name = "flip-probability", .type = OPTION_REAL, AUGMENT(flip_probability), .initial = "0.5", .max = 1,
     .value_name = "P", .help = "of mirroring left and right"},
    {.name = "pad", .type = OPTION_INTEGER, AUGMENT(pad), .initial = "4", .max = MAX_IMAGE_SIZE, .value_name = "N",
     .help = "pad-crop: black pixels added on each side"},
    {.name = "crop-area", .type = OPTION_REALS, AUGMENT(crop_area), .count = 2, .initial = "0.08,1", .min = 1e-4,
     .max = 1, .value_name = "MIN,MAX", .help = "resized-crop: the crop's share of the image"},
    {.name = "crop-aspect", .type = OPTION_REALS, AUGMENT(crop_aspect), .count = 2, .initial = "0.75,1.3333333",
     .min = 0.01, .max = 100, .value_name = "MIN,MAX", .help = "resized-crop: the crop's width over its height"},
    {.name = "crop-sampling", .type = OPTION_CHOICE, AUGMENT(crop_sampling), .initial = "torchvision",
     .choices = samplings, .help = "resized-crop: whose way of drawing area and aspect to follow"},
    {.name = "scale-range", .type = OPTION_REALS, AUGMENT(scale_range), .count = 2, .initial = "1.143,2.143",
     .min = 1, .max = 16, .value_name = "MIN,MAX",
     .help = "scale-jitter: the short side before cropping, in multiples of --image-size"},
    {.name = "auto-augment", .type = OPTION_TEXT, AUGMENT(policy_text), .added = true, .initial = "none",
     .value_name = "none|ta_wide|rand-...",
     AUGMENTING, .help = "TrivialAugment, or RandAugment in timm's form, such as rand-m7-mstd0.5-inc1"},
    {.name = "color-jitter", .type = OPTION_REALS, AUGMENT(jitter), .count = JITTER_COUNT, .initial = "0,0,0,0",
     .max = 1, .value_name = "B,C,S,H",
     .help = "the most that brightness, contrast, saturation and hue (in turns, up to 0.5) change"},
    {.name = "color-jitter-probability", .type = OPTION_REAL, AUGMENT(jitter_probability), .initial = "1", .max = 1,
     .value_name = "P", .help = "of applying --color-jitter"},
    {.name = "lighting", .type = OPTION_REAL, AUGMENT(lighting), .max = 10, .value_name = "SIGMA",
     .help = "noise along ImageNet's principal colour components; 0.1 is usual"},
    {.name = "grey-probability", .type = OPTION_REAL, AUGMENT(grey_probability), .max = 1, .value_name = "P",
     .help = "of removing all colour"},
    {.name = "blur-probability", .type = OPTION_REAL, AUGMENT(blur_probability), .max = 1, .value_name = "P",
     .help = "of a Gaussian blur"},
    {.name = "blur-sigma", .type = OPTION_REALS, AUGMENT(blur_sigma), .count = 2, .initial = "0.1,2", .min = 0.01,
     .max = 16, .value_name = "MIN,MAX", .help = "the blur's deviation, in pixels"},
    {.name = "erase-probability", .type = OPTION_REAL, AUGMENT(erase_probability), .added = true, .max = 1,
     .value_name = "P", AUGMENTING, .help = "of random erasing, which covers a box of 2% to 33% of the image"},
    {.name = "erase-fill", .type = OPTION_CHOICE, AUGMENT(erase_fill), .added = true, .initial = "mean",
     .choices = erase_fills, .needs = "erase-probability",
     AUGMENTING, .help = "what covers that box: --mean's colour, or normal noise of --std around it"},
    {.name = "cache", .type = OPTION_BYTES, .offset = VISION_LOCAL(feeder.cache_bytes), .commands = LOADERS,
     .value_name = "SIZE", .help = "memory in which each feeder keeps decoded images, such as 8G"},
    {.name = "max-damaged", .type = OPTION_INTEGER, .offset = VISION_LOCAL(feeder.max_damaged),
     .commands = LOADERS | COMMAND_DATA,
     .initial = "-1", .initial_help = "1% of them, and at least 10", .max = 1e9, .value_name = "N",
     .help = "damaged training images that a feeder replaces before it stops the job"},
    {.name = "retry-seconds", .type = OPTION_REAL, .offset = VISION_LOCAL(feeder.retry_seconds),
     .commands = LOADERS | COMMAND_EVAL, .initial = "60", .max = 1e6, .value_name = "S",
     .help = "how long to go on trying a file that cannot be read"},
    {.name = "split", .type = OPTION_TEXT, .offset = VISION_LOCAL(feeder.split), .commands = COMMAND_DATA | COMMAND_EVAL,
     .value_name = "NAME", .initial_help = "train; in eval, the images that were held out",
     .help = "the images to preview or dump (train or val), or the split to evaluate, such as test"},
    {.name = "count", .type = OPTION_INTEGER, .offset = VISION_LOCAL(feeder.count), .commands = COMMAND_DATA,
     .initial_help = "64 in a preview, all in a dump", .min = 1, .max = 1e9, .value_name = "N",
     .help = "how many images to preview or dump"},
    {.name = "seconds", .type = OPTION_REAL, .offset = VISION_LOCAL(feeder.seconds), .commands = COMMAND_BENCH,
     .initial = "5", .min = 0.01, .max = 1e6, .value_name = "S", .help = "how long to measure, after warming up"},
};
/* clang-format on */

const struct option_group data_options = {"Data", options, COUNT_OF(options)};

static bool check_range(const char *name, const double range[2], struct error *err)
{
    if (range[0] <= range[1]) return true;
    return error_usage(err, "--%s %g,%g is an empty range; give the smaller value first", name, range[0],
                       range[1]);
}

bool data_settings_check(const struct data_settings *data, struct error *err)
{
    const struct augment_settings *augment = &data->augment;
    if (data->val_split > 0 && data->val[0])
        return error_usage(err, "--val and --val-split both choose the validation images; give one of them");
    if (data->balance && !data->shuffle)
        return error_usage(err,
                           "--balance draws images at random, which --no-shuffle forbids; drop one of them");
    if (augment->jitter[JITTER_HUE] > 0.5)
        return error_usage(err, "--color-jitter's hue of %g is more than half a turn; give at most 0.5",
                           augment->jitter[JITTER_HUE]);
    return policy_parse(augment->policy_text, &(struct policy){0}, err) &&
           check_range("crop-area", augment->crop_area, err) &&
           check_range("crop-aspect", augment->crop_aspect, err) &&
           check_range("scale-range", augment->scale_range, err) &&
           check_range("blur-sigma", augment->blur_sigma, err);
}

bool data_settings_resolve(struct data_settings *data, const struct image_data_info *data_info,
                           uint32_t model_image_size, struct error *err)
{
    bool small = data_info->image_size > 0;
    if (data_info->several_labels) data->labels_per_image = LABELS_PER_IMAGE_SEVERAL;
    if (data->image_size == 0) data->image_size = small ? data_info->image_size : model_image_size;
    if (data->crop_fraction == 0) data->crop_fraction = small ? 1 : 0.875;
    if (data->augment.kind == AUGMENT_AUTO)
        data->augment.kind = small ? AUGMENT_PAD_CROP : AUGMENT_RESIZED_CROP;
    return data_settings_check(data, err) &&
           policy_parse(data->augment.policy_text, &data->augment.policy, err);
}
