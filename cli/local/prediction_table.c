#include "cli/local/prediction_table.h"

#include <csv.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "cli/local/guesses.h"
#include "cli/local/inputs.h"
#include "cli/local/output_file.h"
#include "common/log.h"
#include "feeder/data/paths.h"

static const char *heading(bool labelled)
{
    return labelled ? "file,label,prediction,probability\n" : "file,prediction,probability\n";
}

static bool has_heading(const char *path, bool labelled)
{
    char line[64] = "";
    FILE *stream = fopen(path, "rbe");
    bool alike = stream && fgets(line, sizeof line, stream) && strcmp(line, heading(labelled)) == 0;
    if (stream) fclose(stream);
    return alike;
}

bool prediction_table_begin(struct prediction_table *table, const struct settings *settings, bool labelled,
                            struct error *err)
{
    const char *path = settings->tool.out;
    *table = (struct prediction_table){.labelled = labelled, .overwrite = settings->run.overwrite};
    if (!path[0]) return true;
    if (!has_extension(path, "csv"))
        return error_usage(err, "--out gets a row for each image here; end its name in .csv");
    if (!output_begin(&table->file, path, err)) return false;
    fputs(heading(labelled), table->file.stream);
    if (access(path, F_OK) != 0) return true;
    /* An earlier result names images too. But predict cannot write again the labels that eval's has. */
    bool alike = has_heading(path, labelled), earlier_result = alike || has_heading(path, false);
    if (!output_spare_named_files(settings, err) || !(earlier_result || output_spare_tables(settings, err)))
        return false;
    /* Another file can be refused before the work. An earlier table may turn out to have the same bytes. */
    return table->overwrite || alike || error_output_exists(err, path);
}

static bool starts_formula(const char *text)
{
    /* Some spreadsheets also take the full-width signs. */
    static const char *const signs[] = {"=", "+", "-", "@", "\t", "\r", "\n", "＝", "＋", "－", "＠", NULL};
    text += strspn(text, " \"");
    for (const char *const *sign = signs; *sign; sign++)
        if (strncmp(text, *sign, strlen(*sign)) == 0) return true;
    return false;
}

static bool is_negative_integer(const char *text)
{
    return text[0] == '-' && text[1] && !text[1 + strspn(text + 1, "0123456789")];
}

/* An apostrophe goes wherever a formula could begin: at the start, and after whatever a spreadsheet that is
 * set to another separator, and so ignores the quotes, would take for a cell's end. */
static void add_to_cell(struct prediction_table *table, const char *text)
{
    for (const char *at = text; *at; at++) {
        bool starts_cell = at == text || strchr(";\t\r\n", at[-1]);
        if (starts_cell && starts_formula(at) && !is_negative_integer(text))
            table->short_of_memory |= !VECTOR_PUSH(&table->cell, '\'');
        table->short_of_memory |= !VECTOR_PUSH(&table->cell, *at);
    }
}

/* Writes it in quotes, and the comma after it. */
static void end_cell(struct prediction_table *table)
{
    csv_fwrite(table->file.stream, table->cell.count ? table->cell.items : "", table->cell.count);
    fputc(',', table->file.stream);
    table->cell.count = 0;
}

static void write_name(struct prediction_table *table, const char *name)
{
    add_to_cell(table, name);
    end_cell(table);
}

void prediction_table_add(struct prediction_table *table, const char *file, const char *label,
                          const char *prediction, double probability)
{
    FILE *stream = table->file.stream;
    if (!stream) return;
    write_name(table, file);
    if (table->labelled) write_name(table, label);
    write_name(table, prediction ? prediction : "");
    if (prediction) fprintf(stream, "%.7g", probability);
    fputc('\n', stream);
    table->rows++;
}

void prediction_table_add_several(struct prediction_table *table, const char *file, const char *label,
                                  const struct trained *trained, const float *logits)
{
    FILE *stream = table->file.stream;
    if (!stream) return;
    write_name(table, file);
    if (table->labelled) write_name(table, label);
    uint32_t classes = logits ? plan_classes(&trained->plan) : 0;
    char number[16];
    uint32_t named = 0;
    for (uint32_t i = 0; i < classes; i++) {
        if (!(logits[i] > 0)) continue;
        if (named++) add_to_cell(table, "|");
        add_to_cell(table, class_label(trained, i, number));
    }
    /* An empty cell means that the image could not be read. */
    if (logits && named == 0) add_to_cell(table, "(none)");
    end_cell(table);
    for (uint32_t i = 0, found = 0; i < classes; i++)
        if (logits[i] > 0) fprintf(stream, "%s%.7g", found++ ? "|" : "", independent_probability(logits[i]));
    fputc('\n', stream);
    table->rows++;
}

bool prediction_table_finish(struct prediction_table *table, struct error *err)
{
    if (!table->file.stream) return true;
    if (table->short_of_memory) return error_fail(err, "no memory to write %s; free some", table->file.path);
    if (!output_finish(&table->file, table->overwrite, err)) return false;
    log_info("wrote %zu row%s to %s", table->rows, table->rows == 1 ? "" : "s", table->file.path);
    return true;
}

void prediction_table_close(struct prediction_table *table)
{
    durable_file_discard(&table->file);
    free(table->cell.items);
}
