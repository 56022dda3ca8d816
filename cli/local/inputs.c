#include "cli/local/inputs.h"

#include "cli/local/output_file.h"
#include "common/util.h"
#include "feeder/data/table/finder.h"

bool output_spare_named_files(const struct settings *settings, struct error *err)
{
    const struct data_settings *data = &vision_of(&settings->job)->data;
    const char *const files[] = {data->classes, data->labels, data->val_labels};
    for (size_t i = 0; i < COUNT_OF(files); i++)
        if (!output_spare_input(settings->tool.out, files[i], err)) return false;
    return true;
}

static bool spare_samples(const char *out, const struct sample_set *set, struct error *err)
{
    bool spared = true;
    for (size_t i = 0; spared && i < set->tables.count; i++)
        spared = output_spare_input(out, set->tables.items[i], err);
    for (const struct sample *sample = set->samples; spared && sample && sample < set->samples + set->count;
         sample++) {
        bool same_shard = sample > set->samples && sample->source == sample[-1].source &&
                          set->sources[sample->source].kind != SOURCE_FOLDER;
        /* An image that cannot be reached is reported where it is read. */
        struct path path = sample_path(set, sample);
        spared = same_shard || !path_is_file(path.text) || output_spare_input(out, path.text, err);
    }
    return spared;
}

bool output_spare_dataset(const struct settings *settings, const struct dataset *dataset, struct error *err)
{
    const char *out = settings->tool.out;
    return !path_is_file(out) ||
           (output_spare_named_files(settings, err) && spare_samples(out, &dataset->sets[SPLIT_TRAIN], err) &&
            spare_samples(out, &dataset->sets[SPLIT_VAL], err));
}

/* Its images are sought from `folder`, or if that is NULL, around the table. */
static bool names_images(const struct settings *settings, const char *folder, struct stock *stock)
{
    struct finder finder;
    struct error ignored;
    finder_init(&finder,
                &(struct table_place){settings->tool.out, folder, stock, &vision_of(&settings->job)->data},
                &ignored);
    return finder.found;
}

/* With `whole`, the command reads all that is in the folder. */
static bool is_table_of(const struct settings *settings, const char *folder, bool whole)
{
    struct stock stock = {0};
    struct error ignored; /* What cannot be listed is reported where it is read. */
    if (whole && !stock_take(&stock, folder, &ignored)) stock_free(&stock);
    bool found = names_images(settings, folder, &stock) || names_images(settings, NULL, &stock);
    for (size_t i = 0; !found && i < stock.tables.count; i++)
        found = path_is_file(stock.tables.items[i]) &&
                !output_spare_input(settings->tool.out, stock.tables.items[i], &ignored);
    stock_free(&stock);
    return found;
}

bool output_spare_tables(const struct settings *settings, struct error *err)
{
    const struct data_settings *data = &vision_of(&settings->job)->data;
    struct path tried = {""};
    for (int i = -1; i < settings->argument_count; i++) {
        const char *path = i < 0 ? data->path : settings->arguments[i];
        bool whole = path_is_folder(path);
        struct path folder = whole ? path_join("", path) : path_parent(path);
        if (!path[0] || (!whole && strcmp(folder.text, tried.text) == 0)) continue;
        tried = folder;
        if (is_table_of(settings, folder.text, whole))
            return error_usage(
                err,
                "%s is a table of the data, and may hold its labels; give another --out, or delete it first",
                settings->tool.out);
    }
    return true;
}
