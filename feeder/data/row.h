/* row.h: one line of a list file, cut into fields. */
#pragma once
#include "feeder/scratch.h"

enum { MAX_FIELDS = 64 };

/* With blanks, either field may itself hold spaces, so there are just two: which comes first must be known.
 */
enum separator { BY_TAB, BY_COMMA, BY_SEMICOLON, BY_BAR, BY_BLANKS, BY_BLANKS_LABEL_FIRST, SEPARATOR_COUNT };

/* Fields are trimmed and unquoted, and empty ones at the end are dropped. A zeroed one is ready. */
struct row {
    char *fields[MAX_FIELDS];
    int count;
    struct scratch memory;
};

bool row_split(struct row *row, const char *line, enum separator separator, struct error *err);

/* Empty where the row has no such column. */
const char *row_field(const struct row *row, int column);
