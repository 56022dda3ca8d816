#include "feeder/data/class_file.h"

#include <stdlib.h>

#include "common/util.h"
#include "feeder/data/text.h"
#include "feeder/data/words.h"

static const char marks[] = ":,;\t|",
                  headings[] = "class classes label labels name names id index idx category";

bool is_class_file_name(const char *name)
{
    return is_one_of(name,
                     "classes.txt class_names.txt label.labels.txt fine_label_names.txt batches.meta.txt");
}

/* Splits a line into its number and its name, in place. A blank alone, as in "3 stars", leaves the line
 * whole. */
static bool take_number(char *line, size_t *number, char **name)
{
    char *rest, *last = line + strlen(line);
    size_t quoted = line[0] == '"';
    if (strspn(line + quoted, "0123456789") > 0) {
        *number = strtoull(line + quoted, &rest, 10);
        rest += quoted && *rest == '"';
        char *mark = rest + strspn(rest, " ");
        if (*mark && strchr(marks, *mark))
            *name = mark + 1;
        else
            *name = *rest == ' ' ? line : NULL;
        if (*name) return true;
    }
    while (last > line && !strchr(marks, last[-1])) last--;
    int64_t value;
    if (last == line || !text_to_integer(text_unquote(text_trim(last)), &value) || value < 0) return false;
    last[-1] = '\0';
    *number = (size_t)value;
    *name = line;
    return true;
}

/* Fills `names` if the lines from `first` on bear each number from `lowest` once. */
static bool order_by_number(const struct names *lines, size_t first, size_t lowest, struct names *names,
                            struct error *err)
{
    size_t count = lines->count - first, placed = 0;
    char **slots = calloc(count + 1, sizeof *slots);
    if (!slots) return error_fail(err, "no memory for %zu classes; free some memory", count);
    for (; placed < count; placed++) {
        struct path line = path_join("", lines->items[first + placed]);
        size_t number;
        char *name;
        if (!take_number(line.text, &number, &name) || number - lowest >= count || slots[number - lowest])
            break;
        name = text_unquote(text_trim(name));
        if (!name[0] || !(slots[number - lowest] = strdup(name))) break;
    }
    bool ok = true;
    for (size_t i = 0; i < count; i++) {
        ok = ok && (placed < count || names_add(names, slots[i], err));
        free(slots[i]);
    }
    free(slots);
    return ok;
}

/* How many of a line's cells are headings, and how many cells it has. */
static size_t count_headings(const char *line, size_t *cells)
{
    struct path copy = path_join("", line);
    size_t count = *cells = 0;
    for (char *rest = copy.text, *cell; (cell = strsep(&rest, marks)); ++*cells) {
        cell = text_unquote(text_trim(cell));
        count += is_one_of(cell, headings) ||
                 (has_word(cell, "class label category") && has_word(cell, "id name names index"));
    }
    return count;
}

static bool read_lines(const char *path, bool plain, struct names *lines, struct error *err)
{
    struct text text;
    bool ok = text_load(&text, path, SIZE_MAX, err);
    for (char *line; ok && (line = text_next_line(&text));) {
        line = text_trim(plain ? line : text_plain_spaces(line));
        /* Spreadsheets pad rows with empty cells. A lone mark may be a class of characters. */
        size_t end = strlen(line);
        bool padded =
            !plain && (end > 1 || (lines->count > 0 && strpbrk(lines->items[0], ",;") && lines->items[0][1]));
        while (padded && end > 0 && strchr(",;", line[end - 1])) end--;
        line[end] = '\0';
        if (line[0] &&
            (plain || !(has_prefix(line, "# ") || has_prefix(line, "```") || has_prefix(line, "sep="))))
            ok = names_add(lines, line, err);
    }
    text_free(&text);
    return ok && (lines->count > 0 || error_usage(err, "%s is empty; write one name on each line", path));
}

/* For lines that could not be read as numbered ones. */
static bool check_plain(const char *path, const struct names *lines, struct error *err)
{
    size_t cells, number, numbered = 0;
    const char *odd =
        strchr("[{", lines->items[0][0]) && (strchr(lines->items[0], '"') || !lines->items[0][1])
            ? lines->items[0]
            : NULL;
    for (size_t i = 0; !odd && i < lines->count; i++) {
        struct path line = path_join("", lines->items[i]);
        char *name;
        size_t length = strlen(line.text);
        numbered += take_number(line.text, &number, &name) && (name != line.text || strlen(name) < length);
        size_t found = lines->items[i][0] == '"' && !strpbrk(lines->items[i], marks)
                           ? 0
                           : count_headings(lines->items[i], &cells);
        if ((i == 0 ? found > 0 : found > 1) || 2 * numbered > lines->count) odd = lines->items[i];
    }
    return !odd || error_usage(err,
                               "%s has the line \"%.100s\", which looks like a header, a table's row or "
                               "JSON; write one name on each line, "
                               "or a number and a name with no number missing, or give `--plain-classes` if "
                               "each line is a name",
                               path, odd);
}

bool class_file_read(const char *path, bool plain, struct names *names, struct error *err)
{
    struct names lines = {0};
    size_t cells = 0;
    bool ok = read_lines(path, plain, &lines, err);
    bool headed = ok && count_headings(lines.items[0], &cells) > 0 && cells > 1 &&
                  !strpbrk(lines.items[0], "0123456789");
    for (size_t lowest = 0; ok && !plain && names->count == 0 && lowest <= 1 && (!headed || cells == 2);
         lowest++)
        ok = order_by_number(&lines, headed, lowest, names, err);
    if (ok && names->count == 0) {
        ok = plain || check_plain(path, &lines, err);
        for (size_t i = 0; ok && i < lines.count; i++)
            ok = names_add(names, text_unquote(lines.items[i]), err);
    }
    names_free(&lines);
    return ok;
}
