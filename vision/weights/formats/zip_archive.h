/* zip_archive.h: a zip file in memory, as NumPy and PyTorch write them. Private to this folder. */
#pragma once
#include <zip.h>

#include "common/error.h"

/* Borrows `content`. Refuses an archive that claims more than it can unpack to. zip_discard closes it. */
zip_t *zip_archive_open(const void *content, size_t bytes, struct error *err);

/* The member's bytes, which the caller frees. NULL if it is damaged, or memory is short. */
void *zip_archive_unpack(zip_t *archive, const zip_stat_t *member);
