/* The instructions are those of Python's pickletools, for protocols 2 to 5. */
#include "vision/weights/formats/pickle.h"

#include <assert.h>
#include <stdlib.h>

#include "common/util.h"

enum action {
    UNKNOWN,
    IGNORE,
    STOP,
    MARK,
    PUSH_OTHER,
    PUSH_INTEGER,
    PUSH_STRING,
    PUSH_NAME,
    MAKE,     /* Replaces the values that it takes with one of `kind`. */
    APPEND,   /* Moves the values that it takes into the list below them. */
    SET_ITEM, /* The same for a dict. */
    DISCARD,
    MEMO_PUT,
    MEMO_GET,
};

/* What follows the instruction's byte. */
enum operand { FIXED_BYTES, COUNTED_BYTES, LINE };

enum { TO_MARK = -1 };

struct instruction {
    enum action action;
    enum operand operand;
    int bytes; /* Of the operand, or of its count. */
    int takes; /* Values from the stack, or TO_MARK. */
    enum pickle_kind kind;
};

enum { BININT = 'J', NEWTRUE = 0x88, MEMOIZE = 0x94 };

static const struct instruction instructions[256] = {
    [0x80] = {.action = IGNORE, .bytes = 1},                                 /* PROTO */
    [0x95] = {.action = IGNORE, .bytes = 8},                                 /* FRAME */
    ['.'] = {.action = STOP},                                                /* STOP */
    ['('] = {.action = MARK},                                                /* MARK */
    ['N'] = {.action = PUSH_OTHER},                                          /* NONE */
    ['G'] = {.action = PUSH_OTHER, .bytes = 8},                              /* BINFLOAT */
    ['I'] = {.action = PUSH_OTHER, .operand = LINE},                         /* INT: Python 2's, past 2^31 */
    [NEWTRUE] = {.action = PUSH_INTEGER},                                    /* NEWTRUE */
    [0x89] = {.action = PUSH_INTEGER},                                       /* NEWFALSE */
    ['K'] = {.action = PUSH_INTEGER, .bytes = 1},                            /* BININT1 */
    ['M'] = {.action = PUSH_INTEGER, .bytes = 2},                            /* BININT2 */
    [BININT] = {.action = PUSH_INTEGER, .bytes = 4},                         /* BININT */
    [0x8a] = {.action = PUSH_INTEGER, .operand = COUNTED_BYTES, .bytes = 1}, /* LONG1 */
    [0x8b] = {.action = PUSH_INTEGER, .operand = COUNTED_BYTES, .bytes = 4}, /* LONG4 */
    ['U'] = {.action = PUSH_STRING, .operand = COUNTED_BYTES, .bytes = 1},   /* SHORT_BINSTRING */
    ['T'] = {.action = PUSH_STRING, .operand = COUNTED_BYTES, .bytes = 4},   /* BINSTRING */
    [0x8c] = {.action = PUSH_STRING, .operand = COUNTED_BYTES, .bytes = 1},  /* SHORT_BINUNICODE */
    ['X'] = {.action = PUSH_STRING, .operand = COUNTED_BYTES, .bytes = 4},   /* BINUNICODE */
    [0x8d] = {.action = PUSH_STRING, .operand = COUNTED_BYTES, .bytes = 8},  /* BINUNICODE8 */
    ['C'] = {.action = PUSH_STRING, .operand = COUNTED_BYTES, .bytes = 1},   /* SHORT_BINBYTES */
    ['B'] = {.action = PUSH_STRING, .operand = COUNTED_BYTES, .bytes = 4},   /* BINBYTES */
    [0x8e] = {.action = PUSH_STRING, .operand = COUNTED_BYTES, .bytes = 8},  /* BINBYTES8 */
    [0x96] = {.action = PUSH_STRING, .operand = COUNTED_BYTES, .bytes = 8},  /* BYTEARRAY8 */
    ['c'] = {.action = PUSH_NAME, .operand = LINE},                          /* GLOBAL */
    [0x93] = {.action = MAKE, .takes = 2, .kind = PICKLE_NAME},              /* STACK_GLOBAL */
    [')'] = {.action = MAKE, .kind = PICKLE_SEQUENCE},                       /* EMPTY_TUPLE */
    [']'] = {.action = MAKE, .kind = PICKLE_SEQUENCE},                       /* EMPTY_LIST */
    [0x8f] = {.action = MAKE, .kind = PICKLE_SEQUENCE},                      /* EMPTY_SET */
    [0x85] = {.action = MAKE, .takes = 1, .kind = PICKLE_SEQUENCE},          /* TUPLE1 */
    [0x86] = {.action = MAKE, .takes = 2, .kind = PICKLE_SEQUENCE},          /* TUPLE2 */
    [0x87] = {.action = MAKE, .takes = 3, .kind = PICKLE_SEQUENCE},          /* TUPLE3 */
    ['t'] = {.action = MAKE, .takes = TO_MARK, .kind = PICKLE_SEQUENCE},     /* TUPLE */
    [0x91] = {.action = MAKE, .takes = TO_MARK, .kind = PICKLE_SEQUENCE},    /* FROZENSET */
    ['}'] = {.action = MAKE, .kind = PICKLE_DICT},                           /* EMPTY_DICT */
    ['R'] = {.action = MAKE, .takes = 2, .kind = PICKLE_CALL},               /* REDUCE */
    [0x81] = {.action = MAKE, .takes = 2, .kind = PICKLE_CALL},              /* NEWOBJ */
    [0x92] = {.action = MAKE, .takes = 3, .kind = PICKLE_CALL},              /* NEWOBJ_EX */
    ['Q'] = {.action = MAKE, .takes = 1, .kind = PICKLE_REFERENCE},          /* BINPERSID */
    ['a'] = {.action = APPEND, .takes = 1},                                  /* APPEND */
    ['e'] = {.action = APPEND, .takes = TO_MARK},                            /* APPENDS */
    [0x90] = {.action = APPEND, .takes = TO_MARK},                           /* ADDITEMS */
    ['s'] = {.action = SET_ITEM, .takes = 2},                                /* SETITEM */
    ['u'] = {.action = SET_ITEM, .takes = TO_MARK},                          /* SETITEMS */
    ['b'] = {.action = DISCARD, .takes = 1},                                 /* BUILD: an object's fields */
    ['0'] = {.action = DISCARD, .takes = 1},                                 /* POP */
    ['1'] = {.action = DISCARD, .takes = TO_MARK},                           /* POP_MARK */
    ['q'] = {.action = MEMO_PUT, .bytes = 1},                                /* BINPUT */
    ['r'] = {.action = MEMO_PUT, .bytes = 4},                                /* LONG_BINPUT */
    [MEMOIZE] = {.action = MEMO_PUT},                                        /* MEMOIZE */
    ['h'] = {.action = MEMO_GET, .bytes = 1},                                /* BINGET */
    ['j'] = {.action = MEMO_GET, .bytes = 4},                                /* LONG_BINGET */
};

struct machine {
    struct pickle_reader *reader;
    const unsigned char *at, *end;
    VECTOR(struct pickle_value *) stack, memo;
    VECTOR(size_t) marks; /* Heights of the stack. */
    const struct pickle_value *result;
    bool no_memory;
};

struct span {
    const unsigned char *start;
    size_t bytes;
};

/* Little-endian. */
static uint64_t unsigned_in(struct span span)
{
    uint64_t number = 0;
    memcpy(&number, span.start, MIN_OF(span.bytes, sizeof number));
    return number;
}

static bool take_bytes(struct machine *machine, uint64_t bytes, struct span *span)
{
    if (bytes > (size_t)(machine->end - machine->at)) return false;
    *span = (struct span){machine->at, bytes};
    machine->at += bytes;
    return true;
}

static bool take_line(struct machine *machine, struct span *span)
{
    const unsigned char *newline = memchr(machine->at, '\n', (size_t)(machine->end - machine->at));
    if (!newline) return false;
    *span = (struct span){machine->at, (size_t)(newline - machine->at)};
    machine->at = newline + 1;
    return true;
}

static bool take_operand(struct machine *machine, const struct instruction *instruction, struct span *span)
{
    if (instruction->operand == LINE) return take_line(machine, span);
    return take_bytes(machine, (uint64_t)instruction->bytes, span) &&
           (instruction->operand == FIXED_BYTES || take_bytes(machine, unsigned_in(*span), span));
}

static bool allocated(struct machine *machine, bool done)
{
    machine->no_memory |= !done;
    return done;
}

static bool push(struct machine *machine, struct pickle_value *value)
{
    return value && allocated(machine, VECTOR_PUSH(&machine->stack, value));
}

static struct pickle_value *new_value(struct machine *machine, struct pickle_value content)
{
    struct pickle_value *value = malloc(sizeof *value);
    if (!allocated(machine, value && VECTOR_PUSH(&machine->reader->values, value))) {
        free(value);
        return NULL;
    }
    *value = content;
    return value;
}

static struct pickle_value *new_string(struct machine *machine, struct span span)
{
    return new_value(
        machine,
        (struct pickle_value){.kind = PICKLE_STRING, .text = (const char *)span.start, .length = span.bytes});
}

static bool push_integer(struct machine *machine, unsigned char code, struct span span)
{
    bool is_signed = code == BININT || instructions[code].operand == COUNTED_BYTES;
    uint64_t bits = code == NEWTRUE ? 1 : unsigned_in(span);
    if (is_signed && span.bytes > 0 && span.bytes < sizeof bits && span.start[span.bytes - 1] & 0x80)
        bits |= UINT64_MAX << 8 * span.bytes;
    enum pickle_kind kind = span.bytes <= sizeof bits ? PICKLE_INTEGER : PICKLE_OTHER;
    return push(machine, new_value(machine, (struct pickle_value){.kind = kind, .integer = (int64_t)bits}));
}

static bool push_name(struct machine *machine, struct span module)
{
    struct span rest;
    if (!take_line(machine, &rest)) return false;
    struct pickle_value name = {
        .kind = PICKLE_NAME, .first = new_string(machine, module), .second = new_string(machine, rest)};
    return name.first && name.second && push(machine, new_value(machine, name));
}

/* The values that an instruction took lie just above the top of the stack. */
static bool add_taken(struct machine *machine, struct pickle_value *container, size_t taken)
{
    for (size_t i = 0; i < taken; i++)
        if (!VECTOR_PUSH(&container->items, machine->stack.items[machine->stack.count + i]))
            return allocated(machine, false);
    return true;
}

static bool make(struct machine *machine, enum pickle_kind kind, size_t taken)
{
    struct pickle_value *value = new_value(machine, (struct pickle_value){.kind = kind});
    if (!value) return false;
    if (kind == PICKLE_SEQUENCE) return add_taken(machine, value, taken) && push(machine, value);
    if (taken > 0) value->first = machine->stack.items[machine->stack.count];
    if (taken > 1) value->second = machine->stack.items[machine->stack.count + 1];
    return push(machine, value);
}

static bool fill(struct machine *machine, enum action action, size_t taken)
{
    if (machine->stack.count == 0) return false;
    struct pickle_value *container = machine->stack.items[machine->stack.count - 1];
    if (action == SET_ITEM)
        return (container->kind == PICKLE_DICT || container->kind == PICKLE_CALL) && taken % 2 == 0 &&
               add_taken(machine, container, taken);
    /* What is appended to an object, such as a deque, is dropped. */
    return container->kind == PICKLE_CALL ||
           (container->kind == PICKLE_SEQUENCE && add_taken(machine, container, taken));
}

static bool memo_put(struct machine *machine, uint64_t index)
{
    /* Picklers number their entries in order, from 0 or 1. */
    if (machine->stack.count == 0 || index > machine->memo.count + 1) return false;
    while (machine->memo.count <= index)
        if (!allocated(machine, VECTOR_PUSH(&machine->memo, NULL))) return false;
    machine->memo.items[index] = machine->stack.items[machine->stack.count - 1];
    return true;
}

static bool take_values(struct machine *machine, int takes, size_t *taken)
{
    size_t floor = machine->marks.count ? machine->marks.items[machine->marks.count - 1] : 0;
    size_t available = machine->stack.count - floor;
    if (takes == TO_MARK ? machine->marks.count == 0 : (size_t)takes > available) return false;
    if (takes == TO_MARK) machine->marks.count--;
    *taken = takes == TO_MARK ? available : (size_t)takes;
    machine->stack.count -= *taken;
    return true;
}

static bool step(struct machine *machine)
{
    assert(machine->stack.items && machine->at <= machine->end);
    if (machine->at == machine->end) return false;
    unsigned char code = *machine->at++;
    const struct instruction *instruction = &instructions[code];
    struct span operand;
    size_t taken = 0;
    if (!take_operand(machine, instruction, &operand) || !take_values(machine, instruction->takes, &taken))
        return false;
    uint64_t index = code == MEMOIZE ? machine->memo.count : unsigned_in(operand);
    switch (instruction->action) {
    case UNKNOWN: return false;
    case IGNORE:
    case DISCARD: break;
    case STOP:
        if (machine->stack.count == 0) return false;
        machine->result = machine->stack.items[machine->stack.count - 1];
        break;
    case MARK: return allocated(machine, VECTOR_PUSH(&machine->marks, machine->stack.count));
    case PUSH_OTHER: return make(machine, PICKLE_OTHER, 0);
    case PUSH_INTEGER: return push_integer(machine, code, operand);
    case PUSH_STRING: return push(machine, new_string(machine, operand));
    case PUSH_NAME: return push_name(machine, operand);
    case MAKE: return make(machine, instruction->kind, taken);
    case APPEND:
    case SET_ITEM: return fill(machine, instruction->action, taken);
    case MEMO_PUT: return memo_put(machine, index);
    case MEMO_GET: return index < machine->memo.count && push(machine, machine->memo.items[index]);
    }
    return true;
}

const struct pickle_value *pickle_read(struct pickle_reader *reader, const unsigned char **cursor,
                                       const unsigned char *end, struct error *err)
{
    struct machine machine = {.reader = reader, .at = *cursor, .end = end};
    bool running = allocated(&machine, vector_reserve(&machine.stack.items, &machine.stack.capacity, 1,
                                                      sizeof(struct pickle_value *)));
    while (running && !machine.result && ++reader->instructions <= MAX_PICKLE_INSTRUCTIONS)
        running = step(&machine);
    free(machine.stack.items);
    free(machine.memo.items);
    free(machine.marks.items);
    *cursor = machine.at;
    if (machine.no_memory)
        error_fail(err, "no memory to read it; free some");
    else if (reader->instructions > MAX_PICKLE_INSTRUCTIONS)
        error_fail(err, "its pickle has more than %d instructions; save the model's state_dict() alone",
                   MAX_PICKLE_INSTRUCTIONS);
    else if (!machine.result)
        error_fail(err, "its pickle is damaged or cut short; fetch the file again");
    return machine.result;
}

void pickle_reader_free(struct pickle_reader *reader)
{
    for (size_t i = 0; i < reader->values.count; i++) {
        free(reader->values.items[i]->items.items);
        free(reader->values.items[i]);
    }
    free(reader->values.items);
    *reader = (struct pickle_reader){0};
}

const struct pickle_value *pickle_item(const struct pickle_value *value, size_t index)
{
    static const struct pickle_value absent = {.kind = PICKLE_OTHER};
    return index < value->items.count ? value->items.items[index] : &absent;
}

bool pickle_is_string(const struct pickle_value *value, const char *text)
{
    return value->kind == PICKLE_STRING && value->length == strlen(text) &&
           memcmp(value->text, text, value->length) == 0;
}

bool pickle_is_name(const struct pickle_value *value, const char *module, const char *name)
{
    return value->kind == PICKLE_NAME && pickle_is_string(value->first, module) &&
           pickle_is_string(value->second, name);
}
