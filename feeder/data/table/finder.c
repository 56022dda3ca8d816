#include "feeder/data/table/finder.h"

#include <errno.h>
#include <stdlib.h>

#include "common/util.h"
#include "feeder/data/read.h"
#include "feeder/data/table/columns.h"
#include "feeder/image/decode.h"

enum { TRIED_BYTES = 1 << 16, TRIED_COLUMNS = 32, TRIED_MATCHES = 16 };

int finder_measure(const struct finder *finder, const char *name, uint64_t *size)
{
    struct stat status;
    struct path path;
    if (stat(path_join_into(&path, finder->base.text, name), &status) != 0) return errno;
    *size = (uint64_t)status.st_size;
    return S_ISREG(status.st_mode) ? 0 : EISDIR;
}

void finder_likely_name(const struct finder *finder, const char *cell, struct path *name)
{
    path_join_into(name, "", cell);
    if (finder->extension[0] && !has_image_extension(cell))
        append_text(name->text, sizeof name->text, "%s", finder->extension);
}

/* Tries `stem` with the extension that fitted last, then with the others. */
static int try_extensions(struct finder *finder, const char *stem, struct path *name, uint64_t *size)
{
    static const char *const extensions[] = {"",      ".JPEG", ".jpg",  ".jpeg", ".png",
                                             ".JPG",  ".webp", ".bmp",  ".PNG",  ".tif",
                                             ".tiff", ".gif",  ".heic", ".HEIC", ".avif"};
    copy_text(name->text, sizeof name->text, stem);
    if (has_image_extension(stem)) return finder_measure(finder, stem, size);
    size_t length = strlen(name->text);
    for (size_t i = 0; i <= COUNT_OF(extensions); i++) {
        const char *extension = i == 0 ? finder->extension : extensions[i - 1];
        copy_text(name->text + length, sizeof name->text - length, extension);
        if (finder_measure(finder, name->text, size) != 0) continue;
        finder->extension = extension;
        return 0;
    }
    copy_text(name->text + length, sizeof name->text - length, finder->extension);
    return ENOENT;
}

/* With Windows' backslashes turned, and without a slash or "./" in front. */
static struct path relative_form(const char *cell)
{
    struct path path = path_join("", cell + (cell[0] == '.' && cell[1] && strchr("/\\", cell[1])));
    for (char *at = path.text; (at = strchr(at, '\\'));) *at = '/';
    return path_join("", path.text + strspn(path.text, "/"));
}

static int locate_under_base(struct finder *finder, const char *cell, struct path *name, uint64_t *size)
{
    int cause = cell[0] ? try_extensions(finder, cell, name, size) : ENOENT;
    if (cause == 0 || !cell[0]) return cause;
    struct path relative = relative_form(cell), other;
    bool found = strcmp(relative.text, cell) != 0 && try_extensions(finder, relative.text, &other, size) == 0;
    for (enum text_form form = TEXT_COMPOSED; !found && !text_is_ascii(cell) && form <= TEXT_DECOMPOSED;
         form++)
        found = try_extensions(finder, text_normalise(relative.text, form).text, &other, size) == 0;
    if (found) *name = other;
    return found ? 0 : cause;
}

int finder_locate(struct finder *finder, const char *cell, struct path *name, uint64_t *size)
{
    name->text[0] = '\0';
    int cause = locate_under_base(finder, cell, name, size);
    if (cause == 0 || !finder->stock) return cause;
    struct path ending = relative_form(cell);
    int32_t image = stock_search(finder->stock, ending.text, NO_IMAGE);
    if (image == NO_IMAGE || stock_search(finder->stock, ending.text, image) != NO_IMAGE) return cause;
    struct path path = stock_image_path(finder->stock, image), folder;
    if (!realpath(path_parent(path.text).text, folder.text)) return errno;
    *name = path_join(folder.text, path_name(path.text));
    return finder_measure(finder, name->text, size);
}

bool finder_looks_like_file(const struct finder *finder, const char *cell)
{
    return has_image_extension(cell) ||
           (finder->extension[0] && strpbrk(cell, "0123456789/") && !strchr(cell, ' '));
}

/* The places where published data sets keep the images that their tables name, the likeliest first. */
static bool list_usual_bases(const struct table_place *place, struct names *bases, struct error *err)
{
    static const char *const split_folders[HINT_COUNT][4] = {
        [HINT_TRAIN] = {"train", "train_images", "ILSVRC/Data/CLS-LOC/train"},
        [HINT_VAL] = {"val", "valid", "validation", "ILSVRC/Data/CLS-LOC/val"},
        [HINT_TEST] = {"test", "test_images"}};
    const char *const *own = split_folders[split_hint_within(path_name(place->path))];
    const char *const usual[] = {own[0], own[1], own[2],  own[3], "",          "images",
                                 "img",  "imgs", "train", "..",   "../images", "../JPEGImages"};
    /* --images is for the training table, and for the others unless they have folders of their own. */
    const char *stated = place->data->images;
    bool stated_first = split_hint_within(path_name(place->path)) <= HINT_TRAIN || place->folder;
    if (stated[0] && stated_first) return names_add(bases, stated, err);
    struct path home = path_parent(place->path);
    if (place->folder)
        return names_add(bases, place->folder, err) &&
               names_add(bases, path_parent(place->folder).text, err) && names_add(bases, home.text, err);
    for (size_t i = 0; i < COUNT_OF(usual); i++) {
        if (i == COUNT_OF(split_folders[0]) && stated[0]) return names_add(bases, stated, err);
        if (!usual[i]) continue;
        struct path base = usual[i][0] ? path_join(home.text, usual[i]) : home;
        if (path_is_folder(base.text) && !names_add(bases, base.text, err)) return false;
    }
    return names_add(bases, ".", err);
}

/* How well one column and one base explain the first rows. */
struct trial {
    struct finder finder;
    int hits, rank;
    const char *cell, *heading; /* The first hit, and what stands above it; that is NULL in the first row. */
};

static bool is_image_file(const char *path)
{
    uint8_t start[IMAGE_SNIFF_BYTES];
    bool compressed;
    return has_image_extension(path) ||
           image_is_recognised((struct bytes){start, read_start(path, start, sizeof start, &compressed)});
}

/* Asks the stock, which spares the disk the words of every README. */
static bool may_name_image(struct stock *stock, const char *cell)
{
    return stock->image_count == 0 || has_image_extension(cell) || !text_is_ascii(cell) || cell[0] == '/' ||
           stock_search(stock, path_name(relative_form(cell).text), NO_IMAGE) != NO_IMAGE;
}

static struct trial try_base(const struct table *table, const struct table_place *place, struct finder finder,
                             const char *base)
{
    finder.base = path_join("", base);
    struct trial trial = {.cell = ""};
    for (size_t i = 0; i < MIN_OF(table->row_count, TRIED_ROWS); i++) {
        const char *cell = table_cell(table, &table->rows[i], finder.column);
        struct path name;
        uint64_t size;
        if (!may_name_image(place->stock, cell) || finder_locate(&finder, cell, &name, &size) != 0 ||
            !is_image_file(path_join(base, name.text).text))
            continue;
        if (trial.hits++ > 0) continue;
        finder.first_line = table->rows[i].line;
        trial.cell = cell;
        trial.heading = i > 0 ? table_cell(table, &table->rows[i - 1], finder.column) : NULL;
    }
    trial.finder = finder;
    return trial;
}

/* The folder from which `ending` leads to an image that stock_search found. */
static struct path base_of(const struct stock *stock, int32_t image, const char *ending)
{
    struct path base = path_parent(stock_image_path(stock, image).text);
    for (; (ending = strchr(ending, '/')); ending++) base = path_parent(base.text);
    return base;
}

/* Tries each folder of the stock that has the first image of the column. Sets `rival` if two fit equally. */
static struct trial search_bases(const struct table *table, const struct table_place *place,
                                 struct finder finder, struct path *rival)
{
    struct stock *stock = place->stock;
    struct path ending = {""};
    int32_t image = NO_IMAGE;
    for (size_t i = 0; image == NO_IMAGE && i < MIN_OF(table->row_count, TRIED_ROWS); i++) {
        ending = relative_form(table_cell(table, &table->rows[i], finder.column));
        image = stock_search(stock, ending.text, NO_IMAGE);
    }
    struct trial best = {0};
    enum split_hint own = split_hint_within(path_name(place->path));
    finder.stock = stock;
    for (int tried = 0; image != NO_IMAGE && tried < TRIED_MATCHES;
         tried++, image = stock_search(stock, ending.text, image)) {
        struct path base = base_of(stock, image, ending.text);
        struct trial trial = try_base(table, place, finder, base.text);
        const char *below = base.text + MIN_OF(strlen(base.text), strlen(stock->folders[0].path));
        trial.rank = 2 * trial.hits + (split_hint_within(below) == MAX_OF(own, HINT_TRAIN));
        if (trial.rank == best.rank && strcmp(base.text, best.finder.base.text) != 0) *rival = base;
        if (trial.rank <= best.rank) continue;
        best = trial;
        rival->text[0] = '\0';
    }
    return best;
}

/* Small numbers can name images by chance, as row numbers or labels do beside 0.png and 1.png. */
static int rank_column(const struct trial *trial)
{
    if (trial->hits == 0) return 0;
    if (has_image_extension(trial->cell))
        return 4 + (trial->heading && has_word(trial->heading, "image img file filename"));
    if (!trial->heading) return 2;
    if (heading_is_of_index(trial->heading) || heading_is_of_labels(trial->heading)) return 1;
    return 2 + heading_is_of_paths(trial->heading);
}

static struct trial try_column(const struct table *table, const struct table_place *place,
                               const struct names *bases, struct finder finder, struct path *rival)
{
    struct trial best = {0};
    int rows = (int)MIN_OF(table->row_count, TRIED_ROWS);
    for (size_t i = 0; i < bases->count && 2 * best.hits <= rows; i++) {
        struct trial trial = try_base(table, place, finder, bases->items[i]);
        if (trial.hits > best.hits) best = trial;
    }
    if (best.hits == 0) best = search_bases(table, place, finder, rival);
    int64_t number;
    if (best.hits > 0 && text_to_integer(best.cell, &number) && (rival->text[0] || 2 * best.hits < rows - 1))
        best.hits = 0;
    /* Prose is words too, and may name an image here and there. */
    if (finder.dialect == WORDS && best.hits > 0 &&
        (!has_image_extension(best.cell) || 2 * best.hits <= rows))
        best.hits = 0;
    best.rank = rank_column(&best);
    return best;
}

static bool is_stated_column(const struct table *table, int column, const char *stated)
{
    for (size_t i = 0; i < MIN_OF(table->row_count, TRIED_ROWS); i++)
        if (column_is_called(stated, column, table_cell(table, &table->rows[i], column))) return true;
    return false;
}

static bool try_dialect(struct finder *finder, const struct table *table, const struct table_place *place,
                        const struct names *bases, struct error *err)
{
    struct trial best = {0}, equal = {0};
    struct path rival = {""};
    bool by_blanks = dialect_cuts_at_blanks(finder->dialect) && finder->dialect != WORDS;
    for (int column = 0; column < TRIED_COLUMNS; column++) {
        const char *stated = place->data->path_column;
        if (by_blanks && column != (finder->dialect == WORD_THEN_PATH)) continue;
        if (stated[0] && !is_stated_column(table, column, stated)) continue;
        finder->column = column;
        struct path other_base = {""};
        struct trial trial = try_column(table, place, bases, *finder, &other_base);
        if (trial.rank < MAX_OF(best.rank, 1) || (trial.rank == best.rank && trial.hits < best.hits))
            continue;
        if (trial.rank == best.rank && trial.hits == best.hits) {
            /* Without headings the path comes first. */
            if (trial.heading && best.heading && strcmp(path_name(trial.cell), path_name(best.cell)) != 0)
                equal = trial;
            continue;
        }
        best = trial;
        equal.rank = 0;
        rival = other_base;
    }
    if (best.rank == 0) return true;
    *finder = best.finder;
    finder->found = true;
    if (equal.rank > 0)
        return error_usage(err,
                           "two columns of %s name images; give `--path-column %s` or `--path-column %s`",
                           place->path, shell_word(best.heading).text, shell_word(equal.heading).text);
    return !rival.text[0] ||
           error_usage(err,
                       "several folders have the images that %s names; give `--images %s` or `--images %s`",
                       place->path, shell_word(finder->base.text).text, shell_word(rival.text).text);
}

bool finder_init(struct finder *finder, const struct table_place *place, struct error *err)
{
    *finder = (struct finder){.extension = ""};
    struct names bases = {0};
    struct text start = {0};
    bool ok = list_usual_bases(place, &bases, err) && text_load(&start, place->path, TRIED_BYTES, err);
    bool json = has_extension(place->path, "jsonl");
    for (enum dialect dialect = json ? JSON_LINES : BY_TAB;
         ok && !finder->found && dialect <= (json ? JSON_LINES : WORDS); dialect++) {
        if (dialect <= BY_BAR && !strchr(start.data, DELIMITERS[dialect])) continue;
        struct table table;
        finder->dialect = dialect;
        ok = table_read(&table, place->path, dialect, TRIED_BYTES, err) &&
             try_dialect(finder, &table, place, &bases, err);
        table_free(&table);
    }
    text_free(&start);
    names_free(&bases);
    return ok;
}
