#include "feeder/data/table/list.h"

#include <stdlib.h>

#include "common/parallel.h"
#include "common/util.h"

static bool is_comment(const struct table *table, const struct table_row *row)
{
    return table_cell(table, row, 0)[0] == '#';
}

/* 0 if the row cannot head rows that are `width` wide; more, the likelier it is to. */
static int rank_header(const struct list *list, const struct table_row *row, uint32_t width)
{
    const struct table *table = &list->table;
    bool by_blanks = dialect_cuts_at_blanks(list->finder.dialect);
    if (by_blanks && (row->width != width || is_comment(table, row))) return 0;
    bool names_labels = false;
    for (int column = 0; column < (int)row->width; column++) {
        const char *cell = table_cell(table, row, column);
        if (by_blanks && strchr(cell, ' ')) return 0;
        names_labels |= heading_is_of_labels(cell);
    }
    if (row->width < width) return 0;
    return 1 + !is_comment(table, row) + (table_cell(table, row, list->finder.column)[0] != '\0') +
           names_labels;
}

static bool has_usual_heading(const struct table *table, const struct table_row *row)
{
    for (int column = 0; column < (int)row->width; column++)
        if (heading_is_of_labels(table_cell(table, row, column)) ||
            heading_is_of_paths(table_cell(table, row, column)))
            return true;
    return false;
}

/* Whether a row above the first image that exists is data too, so that its missing image must be reported. */
static bool is_data(const struct list *list, const struct table_row *row, uint32_t width)
{
    const struct table *table = &list->table;
    int path = list->finder.column, other = path == 0 ? 1 : path - 1;
    const char *cell = table_cell(table, row, path);
    if (is_comment(table, row) || row->width < MIN_OF(width, 2) || !cell[0]) return false;
    if (finder_looks_like_file(&list->finder, cell)) return true;
    if (row->width < width || has_usual_heading(table, row)) return false;
    if (has_usual_heading(table, &list->columns.header)) return true;
    /* Labels recur, as headings do only where tables were joined. */
    for (const struct table_row *later = row + 1; width > 1 && later < table->rows + table->row_count;
         later++)
        if (strcmp(table_cell(table, later, other), table_cell(table, row, other)) == 0 &&
            strcmp(table_cell(table, later, path), cell) != 0)
            return true;
    return false;
}

/* The fewest cells that the first rows of data have, those with just a path aside. */
static uint32_t data_width(const struct list *list)
{
    uint32_t width = 1, seen = 0;
    FOR_EACH_ROW (&list->table, row) {
        if (row->line < list->finder.first_line || row->width < 2 || is_comment(&list->table, row)) continue;
        width = seen == 0 ? row->width : MIN_OF(width, row->width);
        if (++seen == TRIED_ROWS) break;
    }
    return width;
}

/* Sets the header aside, and drops titles, comments and repeated headers. */
static void keep_data_rows(struct list *list)
{
    struct table *table = &list->table;
    struct finder *finder = &list->finder;
    uint32_t width = data_width(list);
    list->columns.header = (struct table_row){0};
    list->columns.path = finder->column;
    size_t kept = 0;
    int best = 1;
    FOR_EACH_ROW (table, row) {
        if (row->line < finder->first_line && !is_data(list, row, width)) {
            int rank = rank_header(list, row, width);
            if (rank >= best) list->columns.header = *row;
            best = MAX_OF(rank, best);
            continue;
        }
        const char *cell = table_cell(table, row, finder->column),
                   *heading = table_cell(table, &list->columns.header, finder->column);
        struct path name;
        uint64_t size;
        bool doubtful = is_comment(table, row) || (heading[0] && strcmp(cell, heading) == 0);
        if (!doubtful || finder_locate(finder, cell, &name, &size) == 0) table->rows[kept++] = *row;
    }
    table->row_count = kept;
}

/* Whether what follows each path is several columns, as in "3 1 2" or "cat train", and not one label. */
static bool rest_is_columns(const struct table *table)
{
    size_t first_blanks = 0;
    bool numbers = true, splits = true;
    FOR_EACH_ROW (table, row) {
        const char *rest = table_cell(table, row, 1), *after = rest + strcspn(rest, " \t");
        size_t blanks = 0;
        for (const char *at = after; *at; at += strcspn(at, " \t"), blanks++) at += strspn(at, " \t");
        if (row == table->rows) first_blanks = blanks;
        if (blanks == 0 || blanks != first_blanks) return false;
        numbers &=
            strcspn(rest, "0123456789") < (size_t)(after - rest) && !after[strspn(after, " \t0123456789.-")];
        splits &= blanks == 1 && split_hint_exact(after + strspn(after, " \t")) != HINT_NONE;
    }
    return numbers || splits;
}

static bool read_rows(struct list *list, enum dialect dialect, struct error *err)
{
    table_free(&list->table);
    list->finder.dialect = dialect;
    if (!table_read(&list->table, list->path.text, dialect, SIZE_MAX, err)) return false;
    keep_data_rows(list);
    return dialect != PATH_THEN_REST || !rest_is_columns(&list->table) ||
           read_rows(list, PATH_THEN_WORDS, err);
}

const struct stock_folder *list_folder_of(const struct list *list, size_t row)
{
    int32_t image = list->entries[row].image;
    return image == NO_IMAGE ? NULL : &list->stock->folders[list->stock->images[image].folder];
}

static bool find_split(struct list *list, const char *name, int16_t *split, struct error *err)
{
    struct path composed;
    if (!text_is_ascii(name)) {
        composed = text_normalise(name, TEXT_COMPOSED);
        name = composed.text;
    }
    for (*split = 0; (size_t)*split < list->splits.count; ++*split)
        if (strcasecmp(list->splits.items[*split], name) == 0) return true;
    if (*split < MAX_SPLITS) return names_add(&list->splits, name, err);
    return error_usage(err, "%s names more than %d splits; give --split-column NAME, or --split-column none",
                       list->path.text, MAX_SPLITS);
}

/* A table for one folder may also have rows for the folders beside it. Gives what its own paths begin with.
 */
static struct path own_prefix(const struct list *list, const char *folder)
{
    bool from_above = folder && strcmp(list->finder.base.text, path_parent(folder).text) == 0 &&
                      path_name(folder)[0] != '.';
    return path_join(from_above ? path_name(folder) : "", "");
}

static bool measure_run(void *context, int thread, size_t run, struct error *err)
{
    (void)thread;
    (void)err;
    struct list *list = context;
    for (size_t i = run * RUN_FILES; i < MIN_OF((run + 1) * RUN_FILES, list->table.row_count); i++) {
        struct path name;
        uint64_t size = 0;
        finder_likely_name(&list->finder, table_cell(&list->table, &list->table.rows[i], list->columns.path),
                           &name);
        int cause = finder_measure(&list->finder, name.text, &size);
        list->entries[i] = (struct list_entry){.size = (uint32_t)MIN_OF(size, MAX_SAMPLE_BYTES + 1),
                                               .image = NO_IMAGE,
                                               .split = NO_SPLIT,
                                               .cause = (int16_t)cause};
    }
    return true;
}

static bool find_images(struct list *list, const struct table_place *place, struct error *err)
{
    struct table *table = &list->table;
    list->entries = calloc(table->row_count + 1, sizeof *list->entries);
    if (!list->entries) return error_fail(err, "no memory for %s; free some memory", place->path);
    /* Most files are where the first was. The rest are sought one by one. */
    if (!parallel_for(MEASURING_THREADS, divide_up(table->row_count, RUN_FILES), measure_run, list, err))
        return false;
    struct finder seeker = list->finder;
    struct path prefix = own_prefix(list, place->folder), name, whole;
    bool named_after_split = split_hint_within(path_name(place->path)) != HINT_NONE;
    const char *folders_split = NULL; /* A row whose image is missing stays with the row before it. */
    for (size_t i = 0; i < table->row_count; i++) {
        const struct table_row *row = &table->rows[i];
        struct list_entry *entry = &list->entries[i];
        const char *cell = table_cell(table, row, list->columns.path);
        finder_likely_name(&list->finder, cell, &name);
        if (entry->cause) {
            uint64_t size = 0;
            entry->cause = (int16_t)finder_locate(&seeker, cell, &name, &size);
            entry->size = (uint32_t)MIN_OF(size, MAX_SAMPLE_BYTES + 1);
        }
        if (name.text[0] != '/' &&
            !has_prefix(name.text + (has_prefix(name.text, "./") ? 2 : 0), prefix.text))
            continue;
        if (cell[0] && strcmp(name.text, cell) == 0)
            entry->name = (uint32_t)(cell - table->text);
        else if (!table_add_text(table, name.text, &entry->name, err))
            return false;
        if (!entry->cause && place->stock->image_count > 0)
            entry->image =
                stock_image_at(place->stock, path_join_into(&whole, list->finder.base.text, name.text));
        if (entry->image != NO_IMAGE && !named_after_split)
            folders_split = list_folder_of(list, i)->split_name;
        const char *split =
            list->columns.split != NO_COLUMN ? columns_split_name(&list->columns, table, row) : folders_split;
        if (!find_split(list, split ? split : "", &entry->split, err)) return false;
    }
    return true;
}

bool list_open(struct list *list, const struct table_place *place, struct error *err)
{
    *list = (struct list){.path = path_join("", place->path), .stock = place->stock};
    if (!finder_init(&list->finder, place, err)) return false;
    return !list->finder.found ||
           (read_rows(list, list->finder.dialect, err) &&
            columns_find(&list->columns, &list->table, place->path, place->data, err) &&
            find_images(list, place, err));
}

void list_free(struct list *list)
{
    table_free(&list->table);
    names_free(&list->splits);
    free(list->entries);
}
