/* lineage.h: what a folder records of the chief's succession, so that the newest of a run's folders can be
 * told after all their servers have been restarted. Only runs with replicas have it.
 *
 * A reign is one chief's time in one folder. Each has a higher number than those that it follows. The file
 * .lineage has the number of the folder's last reign, and heirs.json lists the servers that may have begun a
 * later one. That list has a file of its own, since the user deletes it to go on without them. */
#pragma once
#include <limits.h>

#include "common/net/endpoint.h"
#include "common/vector.h"

#define LINEAGE_FILE ".lineage"
#define HEIRS_FILE "heirs.json"

/* No honest count comes near it, and a chief can still add to it. */
#define MAX_REIGN (UINT64_MAX >> 2)

/* A further server with a folder of its own. */
struct heir {
    uint64_t folder_id;
    uint64_t identity; /* Of its process. */
    char name[MAX_NAME_BYTES];
    char address[ADDRESS_TEXT_BYTES];
    char place[MAX_HOST_BYTES + 256]; /* HOST:FOLDER, for messages. */
};

/* All zeros for a folder that has no .lineage. */
struct lineage {
    uint64_t folder_id; /* Random. Names and addresses may change with each start, and this does not. */
    uint64_t reign;     /* 0 if no chief has worked in the folder, and then the rest is zeros too. */
    uint64_t origin;    /* The run's. */
    uint64_t command;   /* A digest of the options that decide what is trained, and until when. */
    bool finished;      /* That chief has finished the job, and the model is in the folder. */
    VECTOR(struct heir) heirs;
};

void lineage_free(struct lineage *lineage);
/* Free `to` either way. False when memory is short. */
bool lineage_copy(struct lineage *to, const struct lineage *from);

/* These block. `lineage` starts as zeros; free it either way. */
bool lineage_read(struct lineage *lineage, const char *folder, struct error *err);
bool lineage_write(const struct lineage *lineage, const char *folder, struct error *err);
/* Gives the folder this id, unless it has one. */
bool lineage_keep_id(const char *folder, uint64_t folder_id, struct error *err);

/* What a server tells each chief of its folder, in Join. */
struct folder_report {
    struct lineage lineage;
    char path[PATH_MAX];
    bool overwrites; /* The server has --overwrite. */
};

/* The caller frees the text. NULL when memory is short. */
char *folder_report_format(const struct folder_report *report);
/* `report` starts as zeros; free its lineage either way. False if the text is no report. */
bool folder_report_parse(struct folder_report *report, const char *text);
