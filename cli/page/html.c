#include "cli/page/html.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

#include "common/utf8.h"
#include "common/util.h"
#include "feeder/data/words.h"

enum { REPLACEMENT_CHARACTER = 0xfffd, ELLIPSIS = 0x2026 };

struct html html_text(const char *text)
{
    struct html html;
    char *end = html.text;
    for (int shown = 0; *text && shown < MAX_SHOWN_CHARACTERS; shown++) {
        uint32_t code = 0;
        size_t bytes = utf8_read(text, &code);
        if (bytes == 0 || code < ' ' || (code >= 0x7f && code < 0xa0)) code = REPLACEMENT_CHARACTER;
        if (strchr("<>&\"'", *text))
            end += sprintf(end, "&#%d;", *text);
        else
            end = utf8_write(end, code);
        text += MAX_OF(bytes, 1);
    }
    if (*text) end = utf8_write(end, ELLIPSIS);
    *end = '\0';
    return html;
}

struct html html_name(const char *name)
{
    struct html html;
    stpcpy(stpcpy(stpcpy(html.text, "<bdi>"), html_text(name).text), "</bdi>");
    return html;
}

struct html html_file_name(const char *path)
{
    struct path trimmed = path_join("", path);
    for (size_t end = strlen(trimmed.text); end > 1 && trimmed.text[end - 1] == '/';)
        trimmed.text[--end] = '\0';
    return html_text(path_name(trimmed.text));
}

struct html html_folder_name(const char *path)
{
    struct html name = html_file_name(path);
    struct path whole;
    return is_one_of(name.text, ". ..") && realpath(path, whole.text) ? html_file_name(whole.text) : name;
}

struct html html_percent(double fraction)
{
    struct html html;
    if (isnan(fraction))
        strcpy(html.text, "&ndash;");
    else if (fraction == 0 || fraction == 1)
        sprintf(html.text, "%.0f%%", 100 * fraction);
    else if (fraction < 0.0005 || fraction >= 0.9995)
        copy_text(html.text, sizeof html.text, fraction < 0.5 ? "&lt;0.1%" : "&gt;99.9%");
    else
        sprintf(html.text, "%.1f%%", 100 * fraction);
    return html;
}

struct html html_count(uint64_t count)
{
    struct html html;
    char digits[24], *end = html.text;
    int length = sprintf(digits, "%" PRIu64, count);
    for (int i = 0; i < length; i++) {
        if (i > 0 && (length - i) % 3 == 0) *end++ = ',';
        *end++ = digits[i];
    }
    *end = '\0';
    return html;
}

void html_begin_section(FILE *out, const char *id, const char *title, const char *note)
{
    fprintf(out, "<section id=\"%s\">\n<h2>%s</h2>\n<p class=\"note\">%s</p>\n", id, title, note);
}

void html_bar_cell(FILE *out, double fraction, const char *css_class)
{
    fprintf(out, "<td><div class=\"bar %s\"><span>%s</span><i style=\"--share:%.1f%%\"></i></div></td>",
            css_class, html_percent(fraction).text, isnan(fraction) ? 0 : 100 * fraction);
}
