#include "feeder/data/list_form.h"

#include <stdio.h>

#include "common/utf8.h"
#include "common/util.h"
#include "feeder/data/read.h"
#include "feeder/data/text.h"
#include "feeder/image/decode.h"

enum { TRIED_BYTES = 1 << 16, TRIED_LINES = 24, TRIED_COLUMNS = 8 };

/* The places where published data sets keep the images that their lists name. */
static bool find_bases(const char *list, const char *folder, struct names *bases, struct error *err)
{
    if (folder)
        return names_add(bases, folder, err) && names_add(bases, path_parent(folder).text, err) &&
               names_add(bases, path_parent(list).text, err);
    static const char *const split_folders[HINT_COUNT][4] = {
        [HINT_TRAIN] = {"train", "train_images", "ILSVRC/Data/CLS-LOC/train"},
        [HINT_VAL] = {"val", "valid", "validation", "ILSVRC/Data/CLS-LOC/val"},
        [HINT_TEST] = {"test", "test_images"}};
    const char *const *own = split_folders[file_split_hint(path_name(list))];
    const char *const places[] = {own[0], own[1], own[2], own[3], "", "images", "img", "imgs", "train", ".."};
    struct path home = path_parent(list);
    for (size_t i = 0; i < COUNT_OF(places); i++) {
        if (!places[i]) continue;
        struct path base = path_join(home.text, places[i]);
        if (path_is_folder(base.text) && !names_add(bases, base.text, err)) return false;
    }
    return names_add(bases, ".", err);
}

static bool exists(const struct list_form *form, const struct path *name)
{
    return path_is_file(path_join(form->base.text, name->text).text);
}

struct path list_form_file_name(const struct list_form *form, const char *field)
{
    struct path name;
    snprintf(name.text, sizeof name.text, "%s%s", field, has_image_extension(field) ? "" : form->extension);
    if ((text_is_ascii(field) && !strchr(field, '\\')) || exists(form, &name)) return name;
    /* Lists from Windows have backslashes, and often Latin-1. */
    for (char *at = name.text; (at = strchr(at, '\\'));) *at = '/';
    struct path recoded = {""};
    char *to = recoded.text;
    for (size_t i = 0; name.text[i] && i < sizeof name.text / 2 - 1; i++)
        to = utf8_write(to, (uint8_t)name.text[i]);
    return !exists(form, &name) && exists(form, &recoded) ? recoded : name;
}

bool list_form_names_file(const struct list_form *form, const char *field)
{
    return has_image_extension(field) ||
           (form->extension[0] && strpbrk(field, "0123456789") && !strchr(field, ' '));
}

static bool is_image_file(const char *path)
{
    if (!path_is_file(path)) return false;
    uint8_t start[IMAGE_SNIFF_BYTES];
    bool gzipped;
    return has_image_extension(path) ||
           image_is_recognised((struct bytes){start, read_start(path, start, sizeof start, &gzipped)});
}

static bool try_row(struct list_form *form, const struct row *row, const struct names *bases)
{
    static const char *const extensions[] = {"", ".JPEG", ".jpg", ".jpeg", ".png", ".JPG", ".webp", ".bmp"};
    for (size_t e = 0; e < COUNT_OF(extensions); e++) {
        form->extension = extensions[e];
        for (int column = 0; column < MIN_OF(row->count, TRIED_COLUMNS); column++) {
            bool fits = form->separator < BY_BLANKS || column == (form->separator == BY_BLANKS_LABEL_FIRST);
            for (size_t b = 0; fits && row->fields[column][0] && b < bases->count; b++) {
                form->base = path_join("", bases->items[b]);
                form->path_column = column;
                if (is_image_file(
                        path_join(bases->items[b], list_form_file_name(form, row->fields[column]).text).text))
                    return true;
            }
        }
    }
    return false;
}

static int find_heading(const struct row *header, int path_column)
{
    static const char *const words[] = {"label",  "class",   "category",         "target",
                                        "synset", "species", "predictionstring", "breed"};
    for (int exact = 1; exact >= 0; exact--)
        for (size_t i = 0; i < COUNT_OF(words); i++)
            for (int column = 0; column < header->count; column++) {
                const char *heading = header->fields[column];
                if (column != path_column &&
                    (exact ? strcasecmp(heading, words[i]) == 0 : !!strcasestr(heading, words[i])))
                    return column;
            }
    int only = -1;
    for (int column = 0; column < header->count; column++) {
        if (column == path_column || !header->fields[column][0]) continue;
        if (only >= 0) return -1;
        only = column;
    }
    return only;
}

/* `above` are the lines before the first row of data, which `row` holds. */
static bool choose_label_column(struct list_form *form, struct row *row, char *const *above, int above_count,
                                struct error *err)
{
    int count = row->count, path = form->path_column, label = path + 1 < count ? path + 1 : path - 1;
    while (label > path && !row->fields[label][0]) label++;
    while (above_count-- > 0 && !form->path_heading[0]) {
        if (!row_split(row, above[above_count], form->separator, err)) return false;
        const char *heading = row_field(row, path);
        if (row->count < count || !heading[0] || list_form_names_file(form, heading)) continue;
        copy_text(form->path_heading, sizeof form->path_heading, heading);
        if (form->separator < BY_BLANKS) label = find_heading(row, path);
    }
    form->label_column = label;
    form->has_third_column = label == path + 1 && count == label + 2;
    return true;
}

bool list_form_find(struct list_form *form, const char *list, const char *folder, struct error *err)
{
    *form = (struct list_form){.extension = ""};
    struct text text;
    struct names bases = {0};
    struct row row = {0};
    char *lines[TRIED_LINES];
    bool ok = text_load(&text, list, TRIED_BYTES, err) && find_bases(list, folder, &bases, err);
    for (int n = 0; ok && !form->found && n < TRIED_LINES && (lines[n] = text_next_line(&text)); n++) {
        for (int separator = 0; ok && !form->found && separator < SEPARATOR_COUNT; separator++) {
            form->separator = (enum separator)separator;
            if (separator < BY_BLANKS && !strchr(lines[n], "\t,;|"[separator])) continue;
            ok = row_split(&row, lines[n], form->separator, err);
            form->found = ok && row.count >= 2 && try_row(form, &row, &bases);
        }
        form->first_line = text.line_number;
        if (form->found) ok = choose_label_column(form, &row, lines, n, err);
    }
    scratch_free(&row.memory);
    names_free(&bases);
    text_free(&text);
    return ok;
}
