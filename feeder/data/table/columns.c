#include "feeder/data/table/columns.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

#include "common/util.h"
#include "feeder/data/string_map.h"
#include "feeder/data/words.h"

enum { BOX_NUMBERS = 4 };

/* In order of preference among columns that say the same. */
static const char *const label_words[] = {"label labels labelname",
                                          "class classes classname classid",
                                          "category",
                                          "target",
                                          "synset",
                                          "species",
                                          "predictionstring",
                                          "breed",
                                          "tags"};

/* The place of the first label word that `test` finds in the heading; else -1. */
static int find_label_word(const char *heading, bool (*test)(const char *, const char *))
{
    for (size_t i = 0; i < COUNT_OF(label_words); i++)
        if (test(heading, label_words[i])) return (int)i;
    return -1;
}

bool heading_is_of_labels(const char *heading)
{
    return find_label_word(heading, is_one_of) >= 0 || find_label_word(heading, has_word) >= 0;
}

bool heading_is_of_paths(const char *heading)
{
    return has_word(heading, "image img file filename path name id");
}

bool heading_is_of_index(const char *heading)
{
    return !heading[0] || has_prefix(heading, "Unnamed: ") || is_one_of(heading, "index idx # row");
}

int cell_truth(const char *cell)
{
    int64_t number;
    if (text_to_integer(cell, &number)) return number == 0 || number == 1 ? (int)number : -1;
    return is_one_of(cell, "true yes") ? 1 : is_one_of(cell, "false no") ? 0 : -1;
}

bool column_is_called(const char *name, int column, const char *heading)
{
    int64_t number;
    if (text_to_integer(name, &number)) return number == column + 1;
    return strcmp(text_normalise(name, TEXT_FOLDED).text, text_normalise(heading, TEXT_FOLDED).text) == 0;
}

static const char *heading_of(const struct columns *columns, const struct table *table, int column)
{
    return table_cell(table, &columns->header, column);
}

struct path column_name(const struct columns *columns, const struct table *table, int column)
{
    const char *heading = heading_of(columns, table, column);
    struct path name = path_join("", heading);
    int64_t number;
    if (!heading[0] || text_to_integer(heading, &number))
        snprintf(name.text, sizeof name.text, "%d", column + 1);
    return name;
}

/* What a column holds. Empty cells count as neither numbers nor truths. */
struct profile {
    size_t filled, numbers, truths, by_hint[HINT_COUNT];
    bool counts_rows;
};

static struct profile profile_of(const struct table *table, int column)
{
    struct profile profile = {.counts_rows = true};
    int64_t first = 0, number = 0;
    FOR_EACH_ROW (table, row) {
        const char *cell = table_cell(table, row, column);
        bool numeric = text_to_integer(cell, &number);
        if (row == table->rows) first = number;
        profile.counts_rows &= numeric && (first == 0 || first == 1) && number == first + (row - table->rows);
        profile.filled += cell[0] != '\0';
        profile.numbers += numeric;
        /* Only a column of nothing but truths is of interest. */
        if (profile.truths == (size_t)(row - table->rows)) profile.truths += cell_truth(cell) >= 0;
        enum split_hint hint = numeric ? HINT_NONE : split_hint_within(cell);
        profile.by_hint[hint == HINT_TRAIN ? split_hint_exact(cell) : hint]++;
    }
    return profile;
}

/* As in fastai's `is_valid`. A plain "train" may be a one-hot class, unless the labels have a column. */
static bool is_split_flag(const struct columns *columns, const struct table *table, const char *heading)
{
    bool sure = has_word(heading, "is");
    for (int i = 0; i < (int)columns->header.width; i++)
        sure |= find_label_word(heading_of(columns, table, i), is_one_of) >= 0;
    return sure && split_hint_within(heading) != HINT_NONE && !has_word(heading, "split");
}

static bool is_split_column(const struct columns *columns, const struct table *table, const char *heading,
                            const struct profile *profile)
{
    size_t rows = table->row_count;
    if (heading_is_of_labels(heading) || profile->filled == 0) return false;
    if (profile->truths == rows && is_split_flag(columns, table, heading)) return true;
    /* Among other words, "train" alone is a class. */
    size_t split_words = rows - profile->by_hint[HINT_NONE];
    return has_word(heading, "split partition") || is_one_of(heading, "subset usage") ||
           (2 * split_words > profile->filled &&
            (split_words == profile->filled || split_words > profile->by_hint[HINT_TRAIN]));
}

const char *columns_split_name(const struct columns *columns, const struct table *table,
                               const struct table_row *row)
{
    const char *heading = heading_of(columns, table, columns->split),
               *cell = table_cell(table, row, columns->split);
    if (columns->split == columns->path) return split_hint_name(split_hint_of_path(cell));
    if (cell_truth(cell) < 0 || split_hint_within(heading) == HINT_NONE || has_word(heading, "split"))
        return cell;
    if (split_hint_within(heading) == HINT_TRAIN) return cell_truth(cell) ? "train" : "test";
    return !cell_truth(cell) ? "train" : split_hint_within(heading) == HINT_VAL ? "val" : "test";
}

/* Whether two columns divide the rows alike, as a class's name and its number do. */
static bool say_the_same(const struct table *table, int one, int other)
{
    struct pairing pairing = {0};
    bool same = true;
    FOR_EACH_ROW (table, row)
        same = same && pairing_add(&pairing, table_cell(table, row, one), table_cell(table, row, other));
    pairing_free(&pairing);
    return same;
}

/* Chooses among the candidates in whose headings `test` finds a label word. Returns whether there are any. */
static bool choose_by_heading(struct columns *columns, const struct table *table,
                              bool (*test)(const char *, const char *))
{
    int headed[MAX_COLUMNS], count = 0, best = 0, best_word = (int)COUNT_OF(label_words);
    for (int i = 0; i < columns->candidate_count; i++) {
        int word = find_label_word(heading_of(columns, table, columns->candidates[i]), test);
        if (word < 0) continue;
        headed[count++] = columns->candidates[i];
        if (word < best_word) best = columns->candidates[i];
        best_word = MIN_OF(word, best_word);
    }
    if (count == 0) return false;
    columns->label = best;
    columns->labels = LABELS_IN_COLUMN;
    for (int i = 0; i < count; i++) {
        bool outranked = is_one_of(heading_of(columns, table, best), "label") &&
                         !is_one_of(heading_of(columns, table, headed[i]), "label");
        if (headed[i] != best && !outranked && !say_the_same(table, best, headed[i]))
            columns->labels = LABELS_IN_DOUBT;
    }
    return true;
}

static bool rows_have_one_mark(const struct columns *columns, const struct table *table)
{
    FOR_EACH_ROW (table, row) {
        int marks = 0;
        for (int i = 0; i < columns->candidate_count; i++)
            marks += cell_truth(table_cell(table, row, columns->candidates[i]));
        if (marks != 1) return false;
    }
    return true;
}

/* Captions and measurements would make a class of nearly every image. */
static bool could_be_classes(const struct columns *columns, const struct table *table, int column)
{
    FOR_EACH_ROW (table, row) {
        const char *cell = table_cell(table, row, column);
        int64_t number;
        char *end;
        if (!text_to_integer(cell, &number) && strchr(cell, '.') && isfinite(strtod(cell, &end)) && !*end)
            return false;
    }
    return !has_word(heading_of(columns, table, column), "text caption description prompt url");
}

/* `truths` and `numbers` count the candidates that hold nothing else. */
static void choose_labels(struct columns *columns, const struct table *table, int truths, int numbers)
{
    int count = columns->candidate_count;
    bool headed = columns->header.width > 0, marks = truths == count && count >= (headed ? 2 : 3);
    columns->labels = LABELS_ONE_HOT;
    if (marks && count > 2 && rows_have_one_mark(columns, table)) return;
    if (choose_by_heading(columns, table, is_one_of) || marks || choose_by_heading(columns, table, has_word))
        return;
    columns->by_elimination = true;
    if (count == 0 || (!headed && count == BOX_NUMBERS && numbers == count)) {
        columns->labels = LABELS_BY_FOLDER;
        return;
    }
    bool plain = !headed || (count == 1 && could_be_classes(columns, table, columns->candidates[0]));
    columns->labels = plain ? LABELS_IN_COLUMN : LABELS_IN_DOUBT;
    /* The one after the path, or else the last before it. */
    for (int i = 0; i < count && columns->label < columns->path; i++) columns->label = columns->candidates[i];
}

static bool find_stated(const struct columns *columns, const struct table *table, int width, const char *name,
                        int *column)
{
    for (*column = 0; *column < width; ++*column)
        if (column_is_called(name, *column, heading_of(columns, table, *column))) return true;
    *column = NO_COLUMN;
    return false;
}

/* Takes one name, or those of one-hot columns with commas between them. */
static bool take_stated_labels(struct columns *columns, const struct table *table, int width,
                               const char *stated)
{
    columns->labels = LABELS_IN_COLUMN;
    if (find_stated(columns, table, width, stated, &columns->label)) return true;
    columns->labels = strcmp(stated, "folder") == 0 ? LABELS_BY_FOLDER : LABELS_ONE_HOT;
    if (columns->labels == LABELS_BY_FOLDER) return true;
    struct path names = path_join("", stated);
    columns->candidate_count = 0;
    for (char *rest = names.text, *name; (name = strsep(&rest, ","));)
        if (!find_stated(columns, table, width, name, &columns->candidates[columns->candidate_count++]))
            return false;
    return true;
}

/* Whether the paths lie in several folders, of which some hold more than one. */
static bool folders_could_be_classes(const struct table *table, int path)
{
    struct string_map folders = {0};
    struct error ignored;
    FOR_EACH_ROW (table, row)
        string_map_add(&folders, path_parent(table_cell(table, row, path)).text, 0, &ignored);
    bool could = folders.count > 1 && folders.count < table->row_count;
    string_map_free(&folders);
    return could;
}

bool columns_find(struct columns *columns, const struct table *table, const char *file,
                  const struct data_settings *data, struct error *err)
{
    int width = 0, truths = 0, numbers = 0, other_split = NO_COLUMN;
    FOR_EACH_ROW (table, row) width = MAX_OF(width, (int)row->width);
    int data_width = width;
    width = MAX_OF(width, (int)columns->header.width);
    if (width > MAX_COLUMNS)
        return error_usage(err, "%s has more than %d columns; keep those with paths and labels", file,
                           MAX_COLUMNS);
    columns->label = columns->split = NO_COLUMN;
    /* Tables of one split each may lack the column. */
    bool split_stated =
        strcmp(data->split_column, "none") == 0 ||
        (data->split_column[0] && find_stated(columns, table, width, data->split_column, &columns->split));
    if (data->split_column[0] && !split_stated && split_hint_within(path_name(file)) == HINT_NONE)
        return error_usage(err, "%s has no column called %s; correct --split-column", file,
                           data->split_column);

    for (int column = 0; column < width; column++) {
        if (column == columns->path || column == columns->split) continue;
        const char *heading = heading_of(columns, table, column);
        struct profile profile = profile_of(table, column);
        if (is_split_column(columns, table, heading, &profile)) {
            if (!split_stated) *(columns->split == NO_COLUMN ? &columns->split : &other_split) = column;
            continue;
        }
        bool is_index =
            columns->header.width > 0
                ? heading_is_of_index(heading) && (column < columns->path || profile.counts_rows)
                : profile.counts_rows && table->row_count > 2 &&
                      ((column == 0 && width > 2) || folders_could_be_classes(table, columns->path));
        if (is_index || is_one_of(heading, "fold kfold") ||
            (profile.filled == 0 && !heading_is_of_labels(heading)))
            continue;
        columns->candidates[columns->candidate_count++] = column;
        truths += profile.truths == table->row_count;
        numbers += profile.numbers == table->row_count;
    }
    if (other_split != NO_COLUMN && !say_the_same(table, columns->split, other_split))
        return error_usage(err,
                           "two columns of %s name splits; give `--split-column %s` or `--split-column %s`",
                           file, shell_word(column_name(columns, table, columns->split).text).text,
                           shell_word(column_name(columns, table, other_split).text).text);
    if (!data->label_column[0])
        choose_labels(columns, table, truths, numbers);
    else if (!take_stated_labels(columns, table, width, data->label_column))
        columns->labels = LABELS_ABSENT;
    if (columns->labels == LABELS_IN_DOUBT && data->layout == LAYOUT_LIKELIEST)
        columns->labels = LABELS_IN_COLUMN;
    bool one_more = columns->label == columns->path + 1 && data_width == columns->label + 2 &&
                    columns->split != columns->label + 1;
    columns->label_number = one_more ? columns->label + 1 : NO_COLUMN;
    return true;
}
