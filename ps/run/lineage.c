#include "ps/run/lineage.h"

#include <inttypes.h>
#include <stdlib.h>

#include "common/json_text.h"
#include "common/util.h"
#include "ps/run/file_names.h"
#include "ps/run/side_files.h"

void lineage_free(struct lineage *lineage)
{
    free(lineage->heirs.items);
    *lineage = (struct lineage){0};
}

bool lineage_copy(struct lineage *to, const struct lineage *from)
{
    *to = *from;
    to->heirs = (__typeof__(to->heirs)){0};
    for (size_t i = 0; i < from->heirs.count; i++)
        if (!VECTOR_PUSH(&to->heirs, from->heirs.items[i])) return false;
    return true;
}

/* To JSON */

static json_t *digest_to_json(uint64_t digest)
{
    return json_sprintf("%016" PRIx64, digest);
}

static json_t *reign_to_json(const struct lineage *lineage)
{
    return json_pack("{so sI so so sb}", "folder_id", digest_to_json(lineage->folder_id), "reign",
                     (json_int_t)lineage->reign, "origin", digest_to_json(lineage->origin), "command",
                     digest_to_json(lineage->command), "finished", lineage->finished);
}

static json_t *heirs_to_json(const struct lineage *lineage)
{
    json_t *list = json_array();
    for (size_t i = 0; i < lineage->heirs.count; i++) {
        const struct heir *heir = &lineage->heirs.items[i];
        json_t *entry =
            json_pack("{so so so so so}", "name", json_from_text(heir->name), "address",
                      json_from_text(heir->address), "folder", json_from_text(heir->place), "folder_id",
                      digest_to_json(heir->folder_id), "identity", digest_to_json(heir->identity));
        if (json_array_append_new(list, entry) == 0) continue;
        json_decref(list);
        return NULL;
    }
    return list;
}

/* Takes the value. */
static char *dump(json_t *value, size_t flags)
{
    char *text = value ? json_dumps(value, flags) : NULL;
    json_decref(value);
    return text;
}

/* From JSON */

static uint64_t digest_at(const json_t *object, const char *key)
{
    return strtoull(json_string_at(object, key), NULL, 16);
}

static void copy_text_at(char *to, size_t capacity, const json_t *object, const char *key)
{
    char *text = json_to_text(json_object_get(object, key));
    copy_text(to, capacity, text ? text : "");
    free(text);
}

static bool reign_from_json(struct lineage *lineage, const json_t *object)
{
    lineage->folder_id = digest_at(object, "folder_id");
    lineage->reign = (uint64_t)json_integer_value(json_object_get(object, "reign"));
    lineage->origin = digest_at(object, "origin");
    lineage->command = digest_at(object, "command");
    lineage->finished = json_is_true(json_object_get(object, "finished"));
    return lineage->folder_id && lineage->reign <= MAX_REIGN;
}

static bool heirs_from_json(struct lineage *lineage, const json_t *list)
{
    for (size_t i = 0; i < json_array_size(list); i++) {
        const json_t *entry = json_array_get(list, i);
        struct heir heir = {.folder_id = digest_at(entry, "folder_id"),
                            .identity = digest_at(entry, "identity")};
        copy_text_at(heir.name, sizeof heir.name, entry, "name");
        copy_text_at(heir.address, sizeof heir.address, entry, "address");
        copy_text_at(heir.place, sizeof heir.place, entry, "folder");
        if (!heir.folder_id || !VECTOR_PUSH(&lineage->heirs, heir)) return false;
    }
    return json_is_array(list);
}

/* The files */

static bool read_file(struct lineage *lineage, const char *folder, const char *name,
                      bool (*parse)(struct lineage *, const json_t *), struct error *err)
{
    char *text = NULL;
    if (!side_file_read(folder, name, &text, err)) return false;
    json_t *value = text ? json_loads(text, 0, NULL) : NULL;
    bool valid = !text || parse(lineage, value);
    json_decref(value);
    free(text);
    return valid || error_usage(err, "%s/%s is not as a run writes it; move it away", folder, name);
}

bool lineage_read(struct lineage *lineage, const char *folder, struct error *err)
{
    if (!read_file(lineage, folder, LINEAGE_FILE, reign_from_json, err)) return false;
    /* Whoever empties a folder may overlook the hidden file. */
    if (side_file_is_absent(folder, METRICS_FILE) && side_file_is_absent(folder, LOG_COPY_FILE) &&
        side_file_is_absent(folder, HEIRS_FILE))
        *lineage = (struct lineage){.folder_id = lineage->folder_id};
    lineage->finished = lineage->finished && !side_file_is_absent(folder, MODEL_FILE);
    return !lineage->reign || read_file(lineage, folder, HEIRS_FILE, heirs_from_json, err);
}

/* Takes the value. */
static bool write_file(const char *folder, const char *name, json_t *value, struct error *err)
{
    char *text = dump(value, JSON_INDENT(2));
    bool written = text ? side_file_write(folder, name, text, true, err)
                        : error_fail(err, "no memory to write %s/%s; free some", folder, name);
    free(text);
    return written;
}

/* The heirs go first: after a crash in between, the next chief must not think that it has none. */
bool lineage_write(const struct lineage *lineage, const char *folder, struct error *err)
{
    return (lineage->heirs.count ? write_file(folder, HEIRS_FILE, heirs_to_json(lineage), err)
                                 : side_file_write(folder, HEIRS_FILE, "", false, err)) &&
           write_file(folder, LINEAGE_FILE, reign_to_json(lineage), err);
}

bool lineage_keep_id(const char *folder, uint64_t folder_id, struct error *err)
{
    return !side_file_is_absent(folder, LINEAGE_FILE) ||
           write_file(folder, LINEAGE_FILE, reign_to_json(&(struct lineage){.folder_id = folder_id}), err);
}

/* Reports */

char *folder_report_format(const struct folder_report *report)
{
    return dump(json_pack("{so so so sb}", "lineage", reign_to_json(&report->lineage), "heirs",
                          heirs_to_json(&report->lineage), "path", json_from_text(report->path), "overwrites",
                          report->overwrites),
                JSON_COMPACT);
}

bool folder_report_parse(struct folder_report *report, const char *text)
{
    json_t *object = json_loads(text, 0, NULL);
    bool valid = reign_from_json(&report->lineage, json_object_get(object, "lineage")) &&
                 heirs_from_json(&report->lineage, json_object_get(object, "heirs"));
    copy_text_at(report->path, sizeof report->path, object, "path");
    report->overwrites = json_is_true(json_object_get(object, "overwrites"));
    json_decref(object);
    return valid;
}
