#include "feeder/files.h"

#include <errno.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "feeder/data/disk.h"
#include "feeder/data/stock.h"
#include "feeder/render.h"

bool image_files_find(const char *path, struct names *files, struct error *err)
{
    if (!path_is_folder(path)) return names_add(files, path, err);
    struct stock stock = {0};
    struct sample_set set = {0};
    bool ok = stock_take(&stock, path, err) && stock_add_images(&stock, 0, NO_LABEL, &set, err) &&
              (set.count > 0 || error_usage(err, "%s has no images; give files such as JPEG or PNG", path));
    for (size_t i = 0; ok && i < set.count; i++)
        ok = names_add(files, sample_path(&set, &set.samples[i]).text, err);
    samples_free(&set);
    stock_free(&stock);
    return ok;
}

static bool read_file(const char *path, struct scratch *scratch, struct bytes *bytes, struct error *err)
{
    struct stat status;
    int file = open_for_reading(path);
    bool ok = (file >= 0 && fstat(file, &status) == 0) || error_fail(err, "%s", strerror(errno));
    ok = ok && ((S_ISREG(status.st_mode) && status.st_size <= MAX_SAMPLE_BYTES) ||
                error_fail(err, "it is not a plain file of at most 1 GiB"));
    uint8_t *data = ok ? scratch_reserve(scratch, (size_t)status.st_size, err) : NULL;
    ok = data && read_range(file, 0, (size_t)status.st_size, data, err);
    if (ok) *bytes = (struct bytes){data, (size_t)status.st_size};
    if (file >= 0) close(file);
    return ok || error_fail(err, "cannot read %s (%s); check the path", path, err->message);
}

bool image_file_preprocess(const char *path, const struct data_settings *data, uint8_t *pixels,
                           struct error *err)
{
    struct workspace workspace = {0};
    struct bytes bytes;
    enum outcome outcome = OUTCOME_FAILED;
    if (read_file(path, &workspace.file, &bytes, err)) {
        struct image image;
        outcome = image_open(&image, bytes, data, false, err);
        if (outcome == OUTCOME_OK)
            outcome =
                render_image(&workspace, data, &image, &(struct views){.count = 1, .to = {pixels}}, err);
        if (outcome == OUTCOME_FAILED) error_prefix(err, "%s", path);
    }
    workspace_free(&workspace);
    if (outcome == OUTCOME_DAMAGED)
        return error_fail(err, "%s: %s; save it again as JPEG or PNG", path, err->message);
    return outcome == OUTCOME_OK;
}
