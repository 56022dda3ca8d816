#include "feeder/data/list.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "common/facts.h"
#include "common/util.h"
#include "feeder/data/folders.h"
#include "feeder/data/list_form.h"
#include "feeder/data/text.h"

struct reader {
    struct sample_set *set;
    const char *list;
    struct list_form form;
    struct text text;
    struct row row;
    struct path prefix; /* Rows whose paths start otherwise are another folder's. */
};

bool list_is_recognised(const char *list, const char *folder)
{
    struct list_form form;
    struct error ignored;
    return list_form_find(&form, list, folder, &ignored) && form.found;
}

static bool is_wordnet_id(const char *text)
{
    return text[0] == 'n' && strspn(text + 1, "0123456789") == 8;
}

/* Cuts what follows a class id: its index, as in "n01917289 109", or boxes. Returns the index if that is all.
 */
static const char *cut_after_id(char *label, bool by_blanks)
{
    size_t id_length = strcspn(label, " \t");
    char *rest = label + id_length;
    bool only_numbers = !rest[strspn(rest, " \t0123456789")];
    bool has_digit = strcspn(label, "0123456789") < id_length;
    if (!*rest || !(is_wordnet_id(label) || (by_blanks && has_digit && only_numbers))) return "";
    *rest = '\0';
    return text_trim(rest + 1);
}

static bool read_label(struct reader *reader, int32_t *label, struct error *err)
{
    const struct list_form *form = &reader->form;
    size_t line = reader->text.line_number;
    if (!row_field(&reader->row, form->label_column)[0])
        return error_usage(err, "%s line %zu has no label; write one after the path, or remove the line",
                           reader->list, line);
    char *text = text_plain_spaces(reader->row.fields[form->label_column]);
    const char *index = cut_after_id(text, form->separator == BY_BLANKS);
    if (form->has_third_column) index = row_field(&reader->row, form->label_column + 1);
    int64_t number;
    if (!text_to_integer(text, &number) && text_to_integer(index, &number) && number >= 0 &&
        number < MAX_CLASSES)
        return samples_add_label(reader->set, text, number, reader->list, line, label, err);
    return samples_add_text_label(reader->set, text, reader->list, line, label, err);
}

/* Titles, headings, comments and rows of empty cells. */
static bool is_decoration(const struct reader *reader, const char *line, const char *field)
{
    if (reader->row.count == 0 || line[strspn(line, " \t\"")] == '#') return true;
    if (reader->text.line_number < reader->form.first_line)
        return reader->row.count < 2 || !list_form_names_file(&reader->form, field);
    return field[0] && strcmp(field, reader->form.path_heading) == 0;
}

static bool read_row(struct reader *reader, const char *line, struct error *err)
{
    const struct list_form *form = &reader->form;
    if (!row_split(&reader->row, line, form->separator, err)) return false;
    const char *field = row_field(&reader->row, form->path_column);
    struct path name = list_form_file_name(form, field), path = path_join(form->base.text, name.text);
    const char *relative = name.text + (has_prefix(name.text, "./") ? 2 : 0);
    if (relative[0] != '/' && !has_prefix(relative, reader->prefix.text)) return true;

    struct stat status;
    int cause = stat(path.text, &status) != 0 ? errno : S_ISREG(status.st_mode) ? 0 : EISDIR;
    if (cause && is_decoration(reader, line, field)) return true;
    if (!field[0])
        return error_usage(err, "%s line %zu has no path; write one, or remove the line", reader->list,
                           reader->text.line_number);
    if (cause)
        return error_usage(
            err, "%s line %zu: cannot read %s (%s); correct or remove the line%s", reader->list,
            reader->text.line_number, path.text, strerror(cause),
            text_is_ascii(field) ? "" : ", and mind that macOS encodes accents in a way of its own (NFD)");
    int32_t label = 0;
    return (reader->set->ignores_labels || read_label(reader, &label, err)) &&
           samples_add(reader->set, name.text, 0, (uint64_t)status.st_size, label, err);
}

/* Whether names and numbers pair off one to one. */
static bool check_pairing(const struct sample_set *set, bool *paired, struct error *err)
{
    struct string_map seen = {0};
    bool ok = true;
    *paired = true;
    for (size_t i = 0; ok && *paired && i < set->label_count; i++) {
        const struct label *label = &set->labels[i];
        if (!label->name) continue;
        char number[32];
        snprintf(number, sizeof number, "\n%lld", (long long)label->number);
        *paired = label->number != NO_NUMBER && !string_map_find(&seen, label->name) &&
                  !string_map_find(&seen, number);
        ok = string_map_add(&seen, label->name, 0, err) && string_map_add(&seen, number, 0, err);
    }
    string_map_free(&seen);
    return ok;
}

/* Takes "dog 1" for a name and an index, so that the name ends early. Returns whether it has that form. */
static bool split_off_index(struct label *label)
{
    char *blank = label->name && label->number == NO_NUMBER ? strrchr(label->name, ' ') : NULL;
    int64_t number;
    if (!blank || !text_to_integer(blank + 1, &number) || number < 0 || number >= MAX_CLASSES) return false;
    *blank = '\0';
    label->number = number;
    return true;
}

/* A number after a name is the class's index only if the two pair off. Otherwise it is some other column or,
 * as in "type 1" and "type 2", a part of the name. */
static bool settle_indices(struct sample_set *set, bool by_blanks, struct error *err)
{
    size_t split = 0;
    while (by_blanks && split < set->label_count && split_off_index(&set->labels[split])) split++;
    bool paired;
    if (!check_pairing(set, &paired, err)) return false;
    for (size_t i = 0; !paired && i < set->label_count; i++) {
        struct label *label = &set->labels[i];
        if (i < split) label->name[strlen(label->name)] = ' ';
        if (label->name) label->number = NO_NUMBER;
    }
    return true;
}

static bool read_pairs(struct reader *reader, const char *folder, struct error *err)
{
    if (reader->form.label_column < 0 && !reader->set->ignores_labels)
        return error_usage(err,
                           "%s has several columns, and none is headed label or class; head the one with the "
                           "labels so",
                           reader->list);
    if (folder && strcmp(reader->form.base.text, path_parent(folder).text) == 0 &&
        path_name(folder)[0] != '.')
        reader->prefix = path_join(path_name(folder), "");
    if (!samples_add_source(reader->set, SOURCE_FOLDER, reader->form.base.text, err)) return false;
    for (const char *line; (line = text_next_line(&reader->text));)
        if (!read_row(reader, line, err)) return false;
    return settle_indices(reader->set, reader->form.separator == BY_BLANKS, err);
}

static bool no_pairs(const char *list, const char *folder, struct error *err)
{
    return error_usage(
        err,
        "%s does not begin with lines that pair an image in %s with a label, like \"cats/1.jpg cat\"; "
        "correct the paths, or give their folder as --data and this file as --labels",
        list, folder ? folder : path_parent(list).text);
}

static bool read_bare_labels(struct reader *reader, const char *folder, struct error *err)
{
    struct sample_set *set = reader->set;
    if (strstr(path_name(reader->list), "ILSVRC2012_validation_ground_truth"))
        return error_usage(
            err,
            "%s numbers the classes in the devkit's own order, which no network uses; give a file of "
            "class ids, such as LOC_val_solution.csv",
            reader->list);
    if (!folder_index(set, folder, NO_LABEL, err)) return false;
    size_t count = 0;
    for (char *line; (line = text_next_line(&reader->text)); count++) {
        if (!row_split(&reader->row, line, BY_BLANKS, err)) return false;
        line = text_trim(line);
        if (has_image_extension(row_field(&reader->row, 0)) || (line[0] != '"' && strpbrk(line, "\t,;")))
            return no_pairs(reader->list, folder, err);
        if (count >= set->count) continue;
        int32_t *label = &set->samples[count].label;
        if (!samples_add_text_label(set, text_plain_spaces(text_unquote(line)), reader->list,
                                    reader->text.line_number, label, err))
            return false;
        set->labels[*label].samples++;
    }
    return count == set->count || error_usage(err,
                                              "%s has %zu labels for the %zu images in %s; write one for "
                                              "each, or a file name before each label",
                                              reader->list, count, set->count, folder);
}

bool list_index(struct sample_set *set, const char *list, const char *folder, struct error *err)
{
    struct reader reader = {.set = set, .list = list};
    bool ok = list_form_find(&reader.form, list, folder, err) && text_load(&reader.text, list, SIZE_MAX, err);
    if (ok && !reader.form.found && set->ignores_labels) /* Paths alone, then. */
        reader.form = (struct list_form){
            .found = true, .separator = BY_TAB, .base = path_parent(list), .extension = ""};
    if (ok && reader.form.found)
        ok = read_pairs(&reader, folder, err);
    else if (ok)
        ok = folder ? read_bare_labels(&reader, folder, err) : no_pairs(list, NULL, err);
    scratch_free(&reader.row.memory);
    text_free(&reader.text);
    return ok;
}
