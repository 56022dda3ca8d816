#include "feeder/data/row.h"

#include <string.h>

#include "feeder/data/paths.h"
#include "feeder/data/text.h"

static const char blanks[] = " \t";

/* Where a field's quoted part ends; its start if it has none. */
static char *past_quotes(char *field)
{
    char *at = field + strspn(field, " ");
    if (*at != '"') return field;
    for (at++; (at = strchr(at, '"')); at += 2)
        if (at[1] != '"') return at + 1;
    return field;
}

/* The blank after the first word with an image's extension, or else after the first word. */
static char *end_of_path(char *line)
{
    char *quoted = past_quotes(line);
    if (quoted != line) return quoted + strcspn(quoted, blanks);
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

/* Ends the field at `end`, and returns the start of the next, or NULL. */
static char *add_field(struct row *row, char *field, char *end)
{
    char *next = *end ? end + 1 : NULL;
    *end = '\0';
    row->fields[row->count++] = text_trim(text_unquote(text_trim(field)));
    return next;
}

static void split_at_blanks(struct row *row, char *line, bool label_first)
{
    line = text_trim(line);
    char *rest = add_field(row, line, label_first ? line + strcspn(line, blanks) : end_of_path(line));
    if (rest) add_field(row, rest, rest + strlen(rest));
}

static void split_at(struct row *row, char *line, char separator)
{
    for (char *field = line; field && row->count < MAX_FIELDS;) {
        char *end = strchrnul(past_quotes(field), separator);
        field = add_field(row, field, end);
    }
}

bool row_split(struct row *row, const char *line, enum separator separator, struct error *err)
{
    size_t size = strlen(line) + 1;
    char *copy = scratch_reserve(&row->memory, size, err);
    if (!copy) return false;
    memcpy(copy, line, size);
    row->count = 0;
    /* Lines that were added by hand to a file with tabs may have spaces. */
    if (separator >= BY_BLANKS || (separator == BY_TAB && !strchr(line, '\t')))
        split_at_blanks(row, copy, separator == BY_BLANKS_LABEL_FIRST);
    else
        split_at(row, copy, "\t,;|"[separator]);
    while (row->count > 0 && !row->fields[row->count - 1][0]) row->count--;
    return true;
}

const char *row_field(const struct row *row, int column)
{
    return column >= 0 && column < row->count ? row->fields[column] : "";
}
