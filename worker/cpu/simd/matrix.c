/* Every product is cut into tiles, whose sums stay in registers. A step adds one row of b, times one value of
 * `a` for each of the tile's rows. The kinds of product differ only in where they find those. */
#include "worker/cpu/simd/matrix.h"

#include "worker/cpu/simd/vec.h"

/* The widest tile's sums take three quarters of the registers, and keep both FMA units busy. */
enum { TILE_PANELS = LANES == 16 ? 4 : 1, TILE_VECTORS = TILE_PANELS * PANEL_VECTORS };
enum { WIDE_TILE_ROWS = 6, NARROW_TILE_ROWS = 8 };
enum { GROUP_STEPS = 4 };

enum kind { WINDOWS, WINDOWS_TRANSPOSED, PANELS, PANELS_TRANSPOSED };

/* Its first three members are constants in every use. */
struct tile {
    enum kind kind;
    size_t rows, panels;
    size_t first_row, first_panel;
};

struct sums {
    vec of[NARROW_TILE_ROWS][TILE_VECTORS];
};

/* Of a row's vector, where its panels lie `step` apart. */
SPECIALIZED size_t place(size_t vector, size_t step)
{
    return vector / PANEL_VECTORS * step + vector % PANEL_VECTORS * LANES;
}

/* Memory gives a line in about the time of 24 multiply-adds of vectors. */
SPECIALIZED size_t steps_for_a_request(size_t rows, size_t panels)
{
    return rows * panels * PANEL_VECTORS > 12 ? 1 : 2;
}

/* `a` has a pointer for each row of a window. In other kinds, the rows lie at fixed distances from the first.
 */
SPECIALIZED float a_value(struct tile tile, const float *const a[], size_t row, size_t k)
{
    switch (tile.kind) {
    case WINDOWS: return a[row][k];
    case PANELS: return a[0][row * PANEL + k];
    default: return a[0][k + row];
    }
}

SPECIALIZED void step(struct tile tile, struct sums *sums, const float *const a[], size_t k, const float *b,
                      size_t b_step)
{
    vec values[TILE_VECTORS];
    UNROLLED (v, tile.panels * PANEL_VECTORS) values[v] = vec_load(b + place(v, b_step));
    UNROLLED (row, tile.rows) {
        const vec factor = vec_of(a_value(tile, a, row, k));
        UNROLLED (v, tile.panels * PANEL_VECTORS)
            sums->of[row][v] = tile.panels * PANEL_VECTORS == 1
                                   ? vec_plus(sums->of[row][v], factor, values[v])
                                   : add_product(sums->of[row][v], factor, values[v]);
    }
}

/* Steps [first, first + count), where `count` is a constant. Moves the pointers on past them. */
SPECIALIZED void steps(const struct product *p, struct tile tile, struct sums *sums, const float *a[],
                       const float **b, size_t first, size_t count, struct requests *requests)
{
    UNROLLED (i, count) {
        if (count > 1 && i % steps_for_a_request(tile.rows, tile.panels) == 0) request(requests);
        if (tile.kind == WINDOWS_TRANSPOSED)
            step(tile, sums, (const float *[]){opaque(a[0] + p->a_pixels[first + i])}, 0,
                 opaque(*b + p->b_pixels[first + i]), PANEL);
        else
            step(tile, sums, a,
                 tile.kind == WINDOWS  ? first + i
                 : tile.kind == PANELS ? i
                                       : i * PANEL,
                 *b + i * PANEL, p->b_panel_step);
    }
    if (tile.kind != WINDOWS_TRANSPOSED) *b = opaque(*b + count * PANEL);
    if (tile.kind == PANELS) a[0] = opaque(a[0] + count);
    if (tile.kind == PANELS_TRANSPOSED) a[0] = opaque(a[0] + count * PANEL);
}

/* Where the tile's row begins in `a`. */
SPECIALIZED const float *a_row(const struct product *p, struct tile tile, size_t row)
{
    switch (tile.kind) {
    case WINDOWS: return p->a + p->a_pixels[tile.first_row + row];
    case WINDOWS_TRANSPOSED: return p->a + tile.first_row;
    case PANELS: return p->a + tile.first_row * PANEL;
    default: return p->a + tile.first_row / PANEL * p->a_panel_step + tile.first_row % PANEL;
    }
}

/* A row of c, for the two kinds with windows. A transposed tile is soon over, so it fetches for the next one.
 */
SPECIALIZED void fetch_row(const struct product *p, struct tile tile, size_t row)
{
    const size_t at = tile.kind == WINDOWS ? p->c_pixels[tile.first_row + row]
                                           : (tile.first_row + tile.rows + row) * p->c_row_step;
    UNROLLED (i, tile.panels) prefetch_far(p->c, at + (tile.first_panel + i) * PANEL);
}

enum action { ADD, STORE };

SPECIALIZED void visit_c(const struct product *p, struct tile tile, struct sums *sums, enum action action)
{
    const bool in_panels = tile.kind == PANELS || tile.kind == PANELS_TRANSPOSED;
    const size_t panel_step = in_panels ? p->c_panel_step : PANEL,
                 row_step = in_panels ? PANEL : p->c_row_step;
    const float *c =
        opaque(p->c + tile.first_panel * panel_step + (tile.kind == WINDOWS ? 0 : tile.first_row * row_step));
    UNROLLED (row, tile.rows) {
        const float *first = tile.kind == WINDOWS ? c + p->c_pixels[tile.first_row + row]
                             : in_panels          ? c + row * PANEL
                                                  : c;
        UNROLLED (v, tile.panels * PANEL_VECTORS) {
            float *at = (float *)first + place(v, panel_step);
            if (action == ADD) sums->of[row][v] += vec_load(at);
            if (action == STORE) vec_store(at, sums->of[row][v]);
        }
        if (tile.kind == WINDOWS_TRANSPOSED) c = opaque(c + row_step);
    }
}

SPECIALIZED void multiply_tile(const struct product *p, struct tile tile, struct requests *requests)
{
    const float *const first_b = p->b + tile.first_panel *
                                            (tile.kind == WINDOWS_TRANSPOSED ? PANEL : p->b_panel_step),
                       *b = first_b;
    struct sums sums;
    UNROLLED (row, tile.rows)
        UNROLLED (v, tile.panels * PANEL_VECTORS) sums.of[row][v] = vec_of(0);
    size_t rows_fetched = p->c_is_far ? 0 : tile.rows;

    const size_t segments = tile.kind == WINDOWS  ? p->segment_count
                            : tile.kind == PANELS ? p->depth / PANEL
                                                  : 1;
    const size_t depth = tile.kind == PANELS ? PANEL : p->depth,
                 group = tile.kind == PANELS && tile.panels <= 2 ? PANEL : GROUP_STEPS;
    for (size_t i = 0; i < segments; i++) {
        const float *a[NARROW_TILE_ROWS];
        const size_t pointers = tile.kind == WINDOWS ? tile.rows : 1;
        UNROLLED (row, pointers)
            a[row] = opaque(a_row(p, tile, row) +
                            (tile.kind == WINDOWS ? p->segments[i].a : (ptrdiff_t)(i * p->a_panel_step)));
        if (tile.kind == WINDOWS) b = first_b + p->segments[i].b;
        size_t k = 0;
        const bool has_windows = tile.kind == WINDOWS || tile.kind == WINDOWS_TRANSPOSED;
        for (; has_windows && rows_fetched < tile.rows && k + 2 * group <= depth; rows_fetched++) {
            fetch_row(p, tile, rows_fetched);
            for (size_t end = k + 2 * group; k < end; k += group)
                steps(p, tile, &sums, a, &b, k, group, requests);
        }
        for (; k + group <= depth; k += group) steps(p, tile, &sums, a, &b, k, group, requests);
        for (; k < depth; k++) steps(p, tile, &sums, a, &b, k, 1, requests);
    }

    if (p->accumulate) visit_c(p, tile, &sums, ADD);
    visit_c(p, tile, &sums, STORE);
    requests_go_on(p->fetcher, requests);
}

SPECIALIZED size_t tall_rows(size_t panels)
{
    return panels == TILE_PANELS ? WIDE_TILE_ROWS : NARROW_TILE_ROWS;
}

/* Rows [row, end). Tiles of five rows take up what those of six would leave over, as in 16 = 6 + 5 + 5. */
SPECIALIZED void multiply_rows(const struct product *p, enum kind kind, size_t row, size_t end, size_t panel,
                               size_t panels, struct requests *requests)
{
    const size_t tall = tall_rows(panels);
    size_t fives = tall == WIDE_TILE_ROWS ? (tall - (end - row) % tall) % tall : 0;
    if (5 * fives > end - row) fives = 0;
    for (; fives > 0; fives--, row += 5)
        multiply_tile(p, (struct tile){kind, 5, panels, row, panel}, requests);
    for (; row + tall <= end; row += tall)
        multiply_tile(p, (struct tile){kind, tall, panels, row, panel}, requests);
    if (kind == PANELS_TRANSPOSED) return;
    for (; row + 4 <= end; row += 4) multiply_tile(p, (struct tile){kind, 4, panels, row, panel}, requests);
    for (; row < end; row++) multiply_tile(p, (struct tile){kind, 1, panels, row, panel}, requests);
}

SPECIALIZED void multiply_columns(const struct product *p, enum kind kind, size_t panel, size_t panels)
{
    const size_t tall = tall_rows(panels);
    struct requests requests =
        requests_begin(p->fetcher, steps_for_a_request(tall, panels) * tall * panels * PANEL);
    const size_t most = kind == PANELS_TRANSPOSED ? PANEL : p->rows; /* No tile may span two panels of `a`. */
    for (size_t row = 0; row < p->rows; row += most)
        multiply_rows(p, kind, row, row + most, panel, panels, &requests);
    requests_end(p->fetcher, requests);
}

SPECIALIZED void multiply(const struct product *p, enum kind kind)
{
    size_t at = 0;
    for (; at + TILE_PANELS <= p->panels; at += TILE_PANELS) multiply_columns(p, kind, at, TILE_PANELS);
    if (TILE_PANELS == 1) return;
    if (p->panels - at == 3) multiply_columns(p, kind, at, MIN_OF(3, TILE_PANELS));
    if (p->panels - at == 2) multiply_columns(p, kind, at, MIN_OF(2, TILE_PANELS));
    if (p->panels - at == 1) multiply_columns(p, kind, at, 1);
}

#ifdef __AVX512F__
/* A tile that is one vector wide would load a value for each multiply-add, and a core has more multipliers
 * than it can feed so. These two products of single panels load neighbouring values of `a` in pairs. */
SPECIALIZED vec pair_at(const float *values)
{
    double pair;
    memcpy(&pair, values, sizeof pair);
    return (vec)_mm512_set1_pd(pair);
}

/* Even lanes sum over the even depths and odd lanes over the odd ones, for half of the columns in each
 * vector. */
static void multiply_one_panel(const struct product *p)
{
    enum { ROWS = 4, PAIRS = PANEL / 2 };
    vec b[PAIRS][2];
    UNROLLED (k, PAIRS) {
        const vec even = vec_load(p->b + 2 * k * PANEL), odd = vec_load(p->b + (2 * k + 1) * PANEL);
        b[k][0] = _mm512_unpacklo_ps(even, odd);
        b[k][1] = _mm512_unpackhi_ps(even, odd);
    }
    struct requests requests = requests_begin(p->fetcher, 2 * ROWS * PANEL);
    float *c = p->c;
    for (const float *a = p->a, *end = a + p->rows * PANEL; a < end; a += ROWS * PANEL, c += ROWS * PANEL) {
        vec sums[ROWS][2];
        UNROLLED (k, PAIRS) {
            request(&requests);
            UNROLLED (row, ROWS) {
                const vec pair = pair_at(a + row * PANEL + 2 * k);
                UNROLLED (half, 2)
                    sums[row][half] = k == 0 ? _mm512_mul_ps(pair, b[k][half])
                                             : add_product(sums[row][half], pair, b[k][half]);
            }
        }
        UNROLLED (row, ROWS)
            vec_store(c + row * PANEL, _mm512_shuffle_ps(sums[row][0], sums[row][1], 0x88) +
                                           _mm512_shuffle_ps(sums[row][0], sums[row][1], 0xdd));
        requests_go_on(p->fetcher, &requests);
    }
    requests_end(p->fetcher, requests);
}

/* Even lanes sum for an even row of c and odd lanes for the next: one vector has the even columns, another
 * the odd. */
static void multiply_one_panel_transposed(const struct product *p)
{
    enum { PAIRS = PANEL / 2, EVEN_LANES = 0x5555, ODD_LANES = 0xaaaa };
    vec sums[PAIRS][2];
    UNROLLED (i, PAIRS) sums[i][0] = sums[i][1] = vec_of(0);
    struct requests requests = requests_begin(p->fetcher, PANEL * PANEL);
    const float *b = p->b;
    for (const float *a = p->a, *end = a + p->depth * PANEL; a < end; a += PANEL, b += PANEL) {
        const vec values = vec_load(b), even = _mm512_moveldup_ps(values), odd = _mm512_movehdup_ps(values);
        request(&requests);
        UNROLLED (i, PAIRS) {
            const vec pair = pair_at(a + 2 * i);
            sums[i][0] = add_product(sums[i][0], pair, even);
            sums[i][1] = add_product(sums[i][1], pair, odd);
        }
    }
    requests_go_on(p->fetcher, &requests);
    requests_end(p->fetcher, requests);
    float *c = p->c;
    const bool accumulate = p->accumulate;
    UNROLLED (row, PANEL) {
        const vec *both = sums[row / 2];
        vec sum = row % 2 ? _mm512_mask_movehdup_ps(both[1], EVEN_LANES, both[0])
                          : _mm512_mask_moveldup_ps(both[0], ODD_LANES, both[1]);
        if (accumulate) sum += vec_load(c + row * PANEL);
        vec_store(c + row * PANEL, sum);
    }
}
#endif

static void multiply_windows(const struct product *product)
{
    multiply(product, WINDOWS);
}

static void multiply_windows_transposed(const struct product *product)
{
    multiply(product, WINDOWS_TRANSPOSED);
}

static void multiply_panels(const struct product *product)
{
#ifdef __AVX512F__
    if (product->panels == 1 && product->depth == PANEL && product->rows % 4 == 0 && !product->accumulate) {
        multiply_one_panel(product);
        return;
    }
#endif
    multiply(product, PANELS);
}

static void multiply_panels_transposed(const struct product *product)
{
#ifdef __AVX512F__
    if (product->panels == 1 && product->rows == PANEL) {
        multiply_one_panel_transposed(product);
        return;
    }
#endif
    multiply(product, PANELS_TRANSPOSED);
}

const struct products FOR_THIS_WIDTH(products) = {
    TILE_PANELS, multiply_windows, multiply_windows_transposed, multiply_panels, multiply_panels_transposed,
};
