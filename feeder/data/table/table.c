#include "feeder/data/table/table.h"

#include <csv.h>
#include <jansson.h>
#include <stdlib.h>

#include "common/util.h"
#include "feeder/data/string_map.h"
#include "feeder/scratch.h"

enum { MAX_KEYS = 1024 };

static const char blanks[] = " \t";

/* libcsv's callbacks cannot fail, so a failure is kept here, and later steps do nothing. */
struct parser {
    struct table *table;
    const char *path;
    struct text text;
    size_t first_cell, line; /* Of the row that is being read. The line is 0 between rows. */
    bool ok;
    struct error *err;
};

bool table_add_text(struct table *table, const char *text, uint32_t *place, struct error *err)
{
    return text_block_add(&table->text, &table->text_bytes, &table->text_capacity, text, place, err);
}

static void add_cell(struct parser *parser, const char *text)
{
    struct table *table = parser->table;
    parser->ok = parser->ok &&
                 array_reserve(&table->cells, &table->cell_capacity, table->cell_count + 1,
                               sizeof *table->cells, parser->err) &&
                 table_add_text(table, text, &table->cells[table->cell_count], parser->err);
    table->cell_count += parser->ok;
}

static void end_row(struct parser *parser)
{
    struct table *table = parser->table;
    while (table->cell_count > parser->first_cell && !table->text[table->cells[table->cell_count - 1]])
        table->cell_count--;
    size_t width = table->cell_count - parser->first_cell;
    parser->ok = parser->ok && array_reserve(&table->rows, &table->row_capacity, table->row_count + 1,
                                             sizeof *table->rows, parser->err);
    if (parser->ok && width > 0)
        table->rows[table->row_count++] =
            (struct table_row){(uint32_t)parser->first_cell, (uint32_t)width, (uint32_t)parser->line};
    parser->first_cell = table->cell_count;
    parser->line = 0;
}

/* The blank after a quoted path, or after the first word with an image's extension, or after the first word.
 */
static char *end_of_path(char *line)
{
    char *quote = line[0] == '"' ? strchr(line + 1, '"') : NULL;
    if (quote) return quote + strcspn(quote, blanks);
    for (char *word = line; *word;) {
        char *end = word + strcspn(word, blanks), kept = *end;
        *end = '\0';
        bool found = has_image_extension(word);
        *end = kept;
        if (found) return end;
        word = end + strspn(end, blanks);
    }
    return line + strcspn(line, blanks);
}

static void cut_at_blanks(struct parser *parser, char *line, enum dialect dialect)
{
    line = text_trim(line);
    char *end = dialect == WHOLE_LINES                          ? strchr(line, '\0')
                : dialect == WORD_THEN_PATH || dialect == WORDS ? line + strcspn(line, blanks)
                                                                : end_of_path(line);
    while (*line) {
        char *rest = end + strspn(end, blanks);
        *end = '\0';
        add_cell(parser, text_trim(text_unquote(text_trim(line))));
        line = rest;
        end = line + strcspn(line, dialect >= WORDS ? blanks : "");
    }
    end_row(parser);
}

static void on_cell(void *cell, size_t size, void *parser)
{
    add_cell(parser, size > 0 ? text_trim(cell) : "");
}

static void on_row_end(int terminator, void *parser)
{
    (void)terminator;
    end_row(parser);
}

static void read_delimited(struct parser *parser, char delimiter, bool whole)
{
    struct csv_parser csv;
    csv_init(&csv, CSV_APPEND_NULL | CSV_REPALL_NL);
    csv_set_delim(&csv, (unsigned char)delimiter);
    for (char *line; parser->ok && (line = text_next_line(&parser->text));) {
        bool begins_row = parser->line == 0;
        if (begins_row) parser->line = parser->text.line_number;
        size_t length = strlen(line);
        /* Lines that were added by hand to a file with tabs may have spaces. */
        if (begins_row && delimiter == '\t' && !strpbrk(line, "\t\""))
            cut_at_blanks(parser, line, PATH_THEN_REST);
        else if (csv_parse(&csv, line, length, on_cell, on_row_end, parser) != length ||
                 csv_parse(&csv, "\n", 1, on_cell, on_row_end, parser) != 1)
            parser->ok = error_fail(parser->err, "no memory to read %s; free some memory", parser->path);
    }
    if (parser->ok && whole && parser->line > 0)
        parser->ok = error_usage(parser->err, "%s line %zu opens a quote that is never closed; close it",
                                 parser->path, parser->line);
    csv_fini(&csv, on_cell, on_row_end, parser);
    csv_free(&csv);
}

static void add_json_cell(struct parser *parser, const json_t *value)
{
    if (json_array_size(value) == 1) value = json_array_get(value, 0);
    if (!value || json_is_null(value)) {
        add_cell(parser, "");
        return;
    }
    char *text =
        json_is_string(value) ? strdup(json_string_value(value)) : json_dumps(value, JSON_ENCODE_ANY);
    if (text)
        add_cell(parser, text_trim(text));
    else
        parser->ok = error_fail(parser->err, "no memory to read %s; free some memory", parser->path);
    free(text);
}

static void read_json_lines(struct parser *parser, bool whole)
{
    struct names keys = {0};
    struct string_map seen = {0};
    for (char *line; parser->ok && (line = text_next_line(&parser->text));) {
        json_t *object = json_loads(line, 0, NULL);
        parser->line = parser->text.line_number;
        if (whole && !json_is_object(object) && text_trim(line)[0])
            parser->ok =
                error_usage(parser->err, "%s line %zu is not a JSON object; correct or remove the line",
                            parser->path, parser->line);
        for (void *at = json_object_iter(object); parser->ok && at; at = json_object_iter_next(object, at)) {
            const char *key = json_object_iter_key(at);
            if (keys.count < MAX_KEYS && !string_map_find(&seen, key))
                parser->ok = string_map_add(&seen, key, 0, parser->err) && names_add(&keys, key, parser->err);
        }
        for (size_t i = 0; i < keys.count; i++) add_json_cell(parser, json_object_get(object, keys.items[i]));
        end_row(parser);
        json_decref(object);
    }
    struct table *table = parser->table;
    size_t below = table->row_count;
    for (size_t i = 0; i < keys.count; i++) add_cell(parser, keys.items[i]);
    end_row(parser);
    if (table->row_count > below) {
        struct table_row header = table->rows[below];
        memmove(table->rows + 1, table->rows, below * sizeof header);
        table->rows[0] = header;
    }
    names_free(&keys);
    string_map_free(&seen);
}

bool table_read(struct table *table, const char *path, enum dialect dialect, size_t limit, struct error *err)
{
    *table = (struct table){0};
    struct parser parser = {.table = table, .path = path, .err = err};
    parser.ok = text_load(&parser.text, path, limit, err);
    if (dialect <= BY_BAR) {
        read_delimited(&parser, DELIMITERS[dialect], limit == SIZE_MAX);
    } else if (dialect == JSON_LINES) {
        read_json_lines(&parser, limit == SIZE_MAX);
    } else {
        for (char *line; parser.ok && (line = text_next_line(&parser.text));) {
            parser.line = parser.text.line_number;
            cut_at_blanks(&parser, line, dialect);
        }
    }
    text_free(&parser.text);
    return parser.ok;
}

void table_free(struct table *table)
{
    free(table->rows);
    free(table->cells);
    free(table->text);
    *table = (struct table){0};
}
