#include "vision/weights/formats/zip_archive.h"

#include <stdlib.h>

enum { DEFLATE_MAX_RATIO = 1032 };

static bool sizes_are_possible(zip_t *archive, size_t bytes)
{
    uint64_t left = bytes * DEFLATE_MAX_RATIO;
    for (zip_int64_t i = 0; i < zip_get_num_entries(archive, 0); i++) {
        zip_stat_t member;
        if (zip_stat_index(archive, (zip_uint64_t)i, 0, &member) != 0 || member.size > left) return false;
        left -= member.size;
    }
    return true;
}

zip_t *zip_archive_open(const void *content, size_t bytes, struct error *err)
{
    zip_source_t *source = zip_source_buffer_create(content, bytes, 0, NULL);
    zip_t *archive = source ? zip_open_from_source(source, ZIP_RDONLY, NULL) : NULL;
    if (archive && sizes_are_possible(archive, bytes)) return archive;
    if (archive)
        zip_discard(archive);
    else
        zip_source_free(source);
    error_fail(err, "it is a zip file that is damaged or cut short; fetch it again");
    return NULL;
}

void *zip_archive_unpack(zip_t *archive, const zip_stat_t *member)
{
    char *content = malloc(member->size + 1);
    zip_file_t *stream = content ? zip_fopen_index(archive, member->index, 0) : NULL;
    bool whole = stream && zip_fread(stream, content, member->size) == (zip_int64_t)member->size;
    /* Asking for one byte more reaches the end, where the CRC is checked. PyTorch may leave the CRC at 0. */
    whole = whole && (member->crc == 0 || zip_fread(stream, content + member->size, 1) == 0);
    if (stream) zip_fclose(stream);
    if (whole) return content;
    free(content);
    return NULL;
}
