/* The confusion matrix, and its largest cells as a list. Of many classes it shows the most confused. */
#include "cli/page/sections.h"
#include "common/util.h"

enum { MAX_SHOWN = 20, MAX_UPRIGHT_NAMES = 4, MAX_ROOMY = 12, LISTED_PAIRS = 10 };

struct matrix {
    uint32_t classes[MAX_SHOWN], count;
    bool is_partial; /* A last column then sums up the other classes. */
    uint64_t cells[MAX_SHOWN][MAX_SHOWN + 1];
};

/* The matrix's count if the class is not in it. */
static uint32_t place_of(const struct matrix *matrix, uint32_t index)
{
    uint32_t place = 0;
    while (place < matrix->count && matrix->classes[place] != index) place++;
    return place;
}

static void append(struct matrix *matrix, uint32_t index)
{
    if (matrix->count < MAX_SHOWN)
        matrix->classes[matrix->count++] = index;
    else
        matrix->is_partial = true;
}

static void include(struct matrix *matrix, uint32_t index)
{
    if (place_of(matrix, index) == matrix->count) append(matrix, index);
}

/* All that occur, in their order; or if those are too many, the most confused pairs, side by side. */
static void choose_classes(struct matrix *matrix, const struct figures *figures)
{
    for (uint32_t i = 0; i < figures->class_count && !matrix->is_partial; i++)
        if (figures->classes[i].samples || figures->classes[i].predicted) append(matrix, i);
    if (!matrix->is_partial) return;
    matrix->count = 0;
    for (size_t i = 0; i < figures->confusions.count && matrix->count + 2 <= MAX_SHOWN; i++) {
        const struct confusion *cell = &figures->confusions.items[i];
        if (cell->label == cell->prediction) continue;
        include(matrix, cell->label);
        include(matrix, cell->prediction);
    }
}

static void fill(struct matrix *matrix, const struct figures *figures)
{
    for (size_t i = 0; i < figures->confusions.count; i++) {
        const struct confusion *cell = &figures->confusions.items[i];
        uint32_t row = place_of(matrix, cell->label);
        if (row < matrix->count) matrix->cells[row][place_of(matrix, cell->prediction)] += cell->count;
    }
}

static void write_cell(const struct page *page, const struct matrix *matrix, uint32_t row, uint32_t column)
{
    uint64_t count = matrix->cells[row][column];
    if (count == 0) {
        fputs("<td></td>", page->out);
        return;
    }
    const struct class_figures *label = &page->figures->classes[matrix->classes[row]];
    /* Mistakes are the smaller shares, and the root makes them visible. */
    double part = share(count, label->samples), depth = 0.04 + 0.96 * (row == column ? part : sqrt(part));
    fprintf(page->out, "<td class=\"%s%s\" style=\"--depth:%.2f\" title=\"%s &rarr; %s: %s (%s)\">",
            row == column ? "hit" : "miss", depth > 0.75 ? " deep" : "", depth, html_text(label->name).text,
            html_text(column < matrix->count ? name_of_class(page, matrix->classes[column]) : "others").text,
            html_count(count).text, html_percent(part).text);
    if (count < 10000)
        fprintf(page->out, "%d</td>", (int)count);
    else
        fprintf(page->out, "%.0fk</td>", (double)count / 1000);
}

static void write_matrix(const struct page *page, const struct matrix *matrix)
{
    FILE *out = page->out;
    uint32_t columns = matrix->count + matrix->is_partial;
    fprintf(out, "<div><h3>%s</h3>\n", matrix->is_partial ? "Among the most confused classes" : "Matrix");
    fprintf(out, "<table class=\"matrix%s%s\" style=\"--columns:%u\">\n<colgroup><col></colgroup>\n",
            columns > MAX_UPRIGHT_NAMES ? " turned" : "", columns > MAX_ROOMY ? " dense" : "", columns);
    fputs("<thead><tr><td>predicted&nbsp;&rarr;<br>label&nbsp;&darr;</td>", out);
    for (uint32_t i = 0; i < matrix->count; i++) {
        struct html name = html_text(name_of_class(page, matrix->classes[i]));
        fprintf(out, "<th title=\"%s\"><span><bdi>%s</bdi></span></th>", name.text, name.text);
    }
    if (matrix->is_partial) fputs("<th class=\"other\"><span>others</span></th>", out);
    fputs("</tr></thead>\n<tbody>\n", out);
    for (uint32_t row = 0; row < matrix->count; row++) {
        struct html name = html_text(name_of_class(page, matrix->classes[row]));
        fprintf(out, "<tr><th title=\"%s\"><bdi>%s</bdi></th>", name.text, name.text);
        for (uint32_t column = 0; column < columns; column++) write_cell(page, matrix, row, column);
        fputs("</tr>\n", out);
    }
    fputs("</tbody>\n</table></div>\n", out);
}

static void write_pairs(const struct page *page, const struct confusion *pairs, size_t count)
{
    fputs("<div><h3>Most confused: label &rarr; prediction</h3>\n<ul class=\"confused\">\n", page->out);
    for (const struct confusion *pair = pairs; pair < pairs + count; pair++) {
        struct html label = html_text(name_of_class(page, pair->label));
        struct html prediction = html_text(name_of_class(page, pair->prediction));
        fprintf(page->out,
                "<li><p class=\"two-lines\" title=\"%s &rarr; %s\"><bdi>%s</bdi> <span>&rarr;</span> "
                "<bdi>%s</bdi></p>"
                "<div><b>%s</b> <small>of %s</small></div><i style=\"--share:%.1f%%\"></i></li>\n",
                label.text, prediction.text, label.text, prediction.text, html_count(pair->count).text,
                html_count(page->figures->classes[pair->label].samples).text,
                100 * share(pair->count, pairs[0].count));
    }
    fputs("</ul></div>\n", page->out);
}

void write_confusion(const struct page *page)
{
    if (page->figures->several_labels) return;
    struct matrix matrix = {0};
    choose_classes(&matrix, page->figures);
    if (matrix.count == 0) return;
    fill(&matrix, page->figures);
    html_begin_section(
        page->out, "confusion", "Confusion",
        "Each row shows where the images of one label went. Blue is right and orange is wrong; the "
        "deeper the colour, the larger the share of the row.");
    fputs("<div class=\"pair uneven\">\n", page->out);
    write_matrix(page, &matrix);
    struct confusion pairs[LISTED_PAIRS];
    size_t count = figures_most_confused(page->figures, pairs, COUNT_OF(pairs));
    if (count) write_pairs(page, pairs, count);
    fputs("</div>\n</section>\n", page->out);
}
