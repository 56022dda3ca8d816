/* The terms are those of the JPEG standard, ITU-T T.81. Each code stands for a symbol, which gives a run of
 * zero coefficients and the size, in bits, of the value that follows the code. */
#include "feeder/image/huffman.h"

#include <endian.h>
#include <stddef.h>

#include "common/util.h"

enum {
    LOOKUP_BITS = 10, /* Longer codes are rare, and are searched for. */
    LONGEST_CODE = 16,
    LARGEST_SIZE = 15,
    /* What reading one MCU can touch, with the bytes that are loaded ahead. */
    MCU_BYTES = D_MAX_BLOCKS_IN_MCU * DCTSIZE2 * (LONGEST_CODE + LARGEST_SIZE) / 8 + 24,
    WINDOW_BYTES = 4 * MCU_BYTES,
};

struct symbol {
    uint8_t bits;     /* Of the code and its value. 0 if there is no such code. */
    uint8_t step;     /* The run, and one more. The symbol that ends a block steps out of it. */
    uint16_t largest; /* Of the values of its size. */
};

struct table {
    struct symbol short_codes[1 << LOOKUP_BITS]; /* By the next bits of the scan. */
    const JHUFF_TBL *codes;
    bool is_ac;
    /* For each length: the first number that is no code of it, and what turns a code into its symbol's index.
     */
    int32_t end[LONGEST_CODE + 1], to_index[LONGEST_CODE + 1];
};

struct block_coding {
    const struct table *dc, *ac;
    uint16_t *last_dc; /* A block's first coefficient is coded as a difference from this. */
};

struct huffman_reader {
    const uint8_t *next, *file_end; /* What is not in the window yet. */
    bool at_marker;                 /* Or at the file's end. */
    size_t window_bytes, bits_read;
    uint32_t restart_interval, mcus_since_restart, restarts;
    uint32_t column, columns, first_column, end_column; /* In MCUs. */
    int block_count;
    struct block_coding blocks[D_MAX_BLOCKS_IN_MCU];
    uint16_t last_dc[MAX_COMPS_IN_SCAN];
    /* The next stretch of the scan, without the zero that follows each byte 0xff. Zeros pad the last one. */
    uint8_t window[WINDOW_BYTES + MCU_BYTES];
    struct table dc[NUM_HUFF_TBLS], ac[NUM_HUFF_TBLS];
};

/* Where each coefficient goes in its block, in the scan's zigzag order. A step out of the block ends on the
 * last one. */
/* clang-format off */
static const uint8_t places[2 * DCTSIZE2] = {
     0,  1,  8, 16,  9,  2,  3, 10, 17, 24, 32, 25, 18, 11,  4,  5,
    12, 19, 26, 33, 40, 48, 41, 34, 27, 20, 13,  6,  7, 14, 21, 28,
    35, 42, 49, 56, 57, 50, 43, 36, 29, 22, 15, 23, 30, 37, 44, 51,
    58, 59, 52, 45, 38, 31, 39, 46, 53, 60, 61, 54, 47, 55, 62, 63,
    [DCTSIZE2 ... 2 * DCTSIZE2 - 1] = 63};
/* clang-format on */

static struct symbol make_symbol(const struct table *table, int32_t code, int length)
{
    const uint8_t value = table->codes->huffval[code + table->to_index[length]];
    const uint8_t size = value & 15, run = value >> 4;
    const bool ends_block = table->is_ac && size == 0 && run != 15;
    return (struct symbol){.bits = (uint8_t)(length + size),
                           .step = ends_block ? DCTSIZE2 : run + 1,
                           .largest = (uint16_t)((1 << size) - 1)};
}

/* libjpeg has refused any table with more codes of a length than there is room for. */
static void make_table(struct table *table, const JHUFF_TBL *codes, bool is_ac)
{
    *table = (struct table){.codes = codes, .is_ac = is_ac};
    int32_t code = 0, index = 0;
    for (int length = 1; length <= LONGEST_CODE; length++) {
        table->to_index[length] = index - code;
        table->end[length] = code + codes->bits[length];
        for (; length <= LOOKUP_BITS && code < table->end[length]; code++) {
            const struct symbol symbol = make_symbol(table, code, length);
            const int spare = LOOKUP_BITS - length;
            for (int32_t i = code << spare; i < (code + 1) << spare; i++) table->short_codes[i] = symbol;
        }
        index += codes->bits[length];
        code = 2 * table->end[length];
    }
}

struct huffman_reader *huffman_reader_create(j_decompress_ptr jpeg, uint32_t left)
{
    const bool is_lossless = jpeg->Se == 0;
    if (jpeg->arith_code || is_lossless || jpeg_has_multiple_scans(jpeg)) return NULL;
    struct huffman_reader *reader = jpeg->mem->alloc_large((j_common_ptr)jpeg, JPOOL_IMAGE, sizeof *reader);
    memset(reader, 0, offsetof(struct huffman_reader, window));
    reader->next = jpeg->src->next_input_byte;
    reader->file_end = reader->next + jpeg->src->bytes_in_buffer;
    reader->restart_interval = jpeg->restart_interval;
    const uint32_t mcu_width =
        DCTSIZE / jpeg->scale_denom * (jpeg->comps_in_scan == 1 ? 1 : (uint32_t)jpeg->max_h_samp_factor);
    reader->columns = jpeg->MCUs_per_row;
    reader->first_column = left / mcu_width;
    reader->end_column = (uint32_t)divide_up(left + jpeg->output_width, mcu_width);
    reader->block_count = jpeg->blocks_in_MCU;

    bool has_dc[NUM_HUFF_TBLS] = {false}, has_ac[NUM_HUFF_TBLS] = {false};
    for (int i = 0; i < reader->block_count; i++) {
        const int component = jpeg->MCU_membership[i];
        const int dc = jpeg->cur_comp_info[component]->dc_tbl_no,
                  ac = jpeg->cur_comp_info[component]->ac_tbl_no;
        if (!has_dc[dc]) make_table(&reader->dc[dc], jpeg->dc_huff_tbl_ptrs[dc], false);
        if (!has_ac[ac]) make_table(&reader->ac[ac], jpeg->ac_huff_tbl_ptrs[ac], true);
        has_dc[dc] = has_ac[ac] = true;
        reader->blocks[i] =
            (struct block_coding){&reader->dc[dc], &reader->ac[ac], &reader->last_dc[component]};
    }
    return reader;
}

/* Drops the bytes that have been read, and adds more until the window is full or the file has a marker. */
static void fill_window(struct huffman_reader *reader)
{
    const size_t read = reader->bits_read / 8;
    size_t bytes = reader->window_bytes - read;
    memmove(reader->window, reader->window + read, bytes);
    reader->bits_read %= 8;
    while (bytes < WINDOW_BYTES && !reader->at_marker) {
        const size_t most = MIN_OF(WINDOW_BYTES - bytes, (size_t)(reader->file_end - reader->next));
        const uint8_t *escape = memchr(reader->next, 0xff, most);
        const size_t plain = escape ? (size_t)(escape - reader->next) : most;
        memcpy(reader->window + bytes, reader->next, plain);
        bytes += plain;
        reader->next += plain;
        if (escape && escape + 1 < reader->file_end && escape[1] == 0) {
            reader->window[bytes++] = 0xff;
            reader->next += 2;
        } else {
            reader->at_marker = escape || reader->next == reader->file_end;
        }
    }
    reader->window_bytes = bytes;
    if (reader->at_marker) memset(reader->window + bytes, 0, MCU_BYTES);
}

/* Passes the marker after an interval of MCUs. The markers count in a circle of eight. */
static bool restart(struct huffman_reader *reader)
{
    const uint8_t marker[] = {0xff, (uint8_t)(JPEG_RST0 + reader->restarts++ % 8)};
    if (divide_up(reader->bits_read, 8) != reader->window_bytes || reader->file_end - reader->next < 2 ||
        memcmp(reader->next, marker, sizeof marker) != 0)
        return false;
    reader->next += sizeof marker;
    reader->at_marker = false;
    reader->window_bytes = reader->bits_read = reader->mcus_since_restart = 0;
    memset(reader->last_dc, 0, sizeof reader->last_dc);
    return true;
}

/* The next bits of the window, from the top of `word` down. At least `count` of them are right. */
struct bits {
    uint64_t word;
    uint32_t count;
    const uint8_t *next; /* The byte that follows those. */
};

/* Brings the count to 56 or more. It adds only below the bits that are there, so a lookup need not wait. */
static inline void top_up(struct bits *bits)
{
    uint64_t more;
    memcpy(&more, bits->next, sizeof more);
    bits->word |= be64toh(more) >> bits->count;
    bits->next += (63 - bits->count) / 8;
    bits->count |= 56;
}

static inline void drop(struct bits *bits, uint32_t count)
{
    bits->word <<= count;
    bits->count -= count;
}

static struct symbol find_long_code(const struct table *table, uint64_t word)
{
    for (int length = LOOKUP_BITS + 1; length <= LONGEST_CODE; length++) {
        const int32_t code = (int32_t)(word >> (64 - length));
        if (code < table->end[length]) return make_symbol(table, code, length);
    }
    return (struct symbol){0};
}

/* Reads a code and its value. False if the bits are no code. */
static inline bool read_coefficient(struct bits *bits, const struct table *table, size_t *position,
                                    int32_t *value)
{
    struct symbol symbol = table->short_codes[bits->word >> (64 - LOOKUP_BITS)];
    top_up(bits);
    if (__builtin_expect(symbol.bits == 0, 0)) {
        symbol = find_long_code(table, bits->word);
        if (symbol.bits == 0) return false;
    }
    /* A value whose first bit is 0 is negative, and counts up from -largest. */
    const int32_t raw = (int32_t)(bits->word >> (64 - symbol.bits)) & symbol.largest;
    *value = raw - (symbol.largest & (2 * raw - symbol.largest) >> 31);
    *position += symbol.step;
    drop(bits, symbol.bits);
    return true;
}

/* Without a block, the compiler leaves out the work on the values. */
static inline __attribute__((always_inline)) bool read_block(struct bits *bits,
                                                             const struct block_coding *coding, JCOEF *block)
{
    const struct table *ac = coding->ac;
    size_t position = 0;
    int32_t value;
    if (!read_coefficient(bits, coding->dc, &position, &value)) return false;
    *coding->last_dc = (uint16_t)(*coding->last_dc + value);
    if (block) block[0] = (JCOEF)*coding->last_dc;
    for (position = 0; position < DCTSIZE2 - 1;) {
        if (!read_coefficient(bits, ac, &position, &value)) return false;
        if (block) block[places[position]] = (JCOEF)value;
    }
    return true;
}

bool huffman_read_mcu(struct huffman_reader *reader, JBLOCKROW *blocks)
{
    if (reader->restart_interval && reader->mcus_since_restart == reader->restart_interval &&
        !restart(reader))
        return false;
    reader->mcus_since_restart++;
    if (!reader->at_marker && reader->window_bytes - reader->bits_read / 8 < MCU_BYTES) fill_window(reader);

    const bool is_wanted =
        blocks && reader->column >= reader->first_column && reader->column < reader->end_column;
    if (++reader->column == reader->columns) reader->column = 0;

    struct bits bits = {.next = reader->window + reader->bits_read / 8};
    top_up(&bits);
    drop(&bits, reader->bits_read % 8);
    for (int i = 0; is_wanted && i < reader->block_count; i++)
        if (!read_block(&bits, &reader->blocks[i], *blocks[i])) return false;
    for (int i = 0; !is_wanted && i < reader->block_count; i++)
        if (!read_block(&bits, &reader->blocks[i], NULL)) return false;
    reader->bits_read = 8 * (size_t)(bits.next - reader->window) - bits.count;
    return reader->bits_read <= 8 * reader->window_bytes;
}
