/* table.h: a text file cut into rows of cells. It knows nothing of what they mean. */
#pragma once
#include "feeder/data/names.h"
#include "feeder/data/text.h"

/* Paths and labels may themselves hold blanks, so there is more than one way to cut a line at those. */
enum dialect {
    BY_TAB,
    BY_COMMA,
    BY_SEMICOLON,
    BY_BAR,
    PATH_THEN_REST,
    WORD_THEN_PATH,
    WHOLE_LINES,
    WORDS,
    PATH_THEN_WORDS,
    JSON_LINES, /* An object on each line. The keys become a first row. */
};

#define DELIMITERS "\t,;|" /* Of the first four dialects. */

static inline bool dialect_cuts_at_blanks(enum dialect dialect)
{
    return dialect > BY_BAR && dialect != JSON_LINES;
}

struct table_row {
    uint32_t first_cell, width, line;
};

/* Cells are trimmed and unquoted. Empty cells at the end of a row are dropped, and so are empty rows. */
struct table {
    struct table_row *rows;
    uint32_t *cells; /* Places in the text. */
    char *text;
    size_t row_count, cell_count, text_bytes;
    size_t row_capacity, cell_capacity, text_capacity;
};

/* Reads the file, or about its first `limit` bytes. Call table_free whether or not this succeeds. */
bool table_read(struct table *table, const char *path, enum dialect dialect, size_t limit, struct error *err);
void table_free(struct table *table);

/* Empty where the row has no such column. */
static inline const char *table_cell(const struct table *table, const struct table_row *row, int column)
{
    return (uint32_t)column < row->width ? table->text + table->cells[row->first_cell + (uint32_t)column]
                                         : "";
}

/* Makes earlier results of table_cell invalid. */
bool table_add_text(struct table *table, const char *text, uint32_t *place, struct error *err);

#define FOR_EACH_ROW(table, row)                                                                             \
    for (const struct table_row *(row) = (table)->rows; (row) && (row) < (table)->rows + (table)->row_count; \
         (row)++)
