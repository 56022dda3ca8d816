#include "feeder/data/index_cache.h"

#include <fcntl.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <xxhash.h>

#include "feeder/data/disk.h"
#include "feeder/data/samples.h"

/* Raise this whenever a scan of the same shard would give other bytes. */
enum { INDEX_VERSION = 3 };

static bool find_place(const char *shard, struct path *place)
{
    const char *chosen = getenv("XDG_CACHE_HOME"), *home = getenv("HOME");
    if (!(chosen && chosen[0]) && !(home && home[0])) return false;
    struct path real, base = chosen && chosen[0] ? path_join("", chosen) : path_join(home, ".cache");
    if (!realpath(shard, real.text)) return false;
    char name[64];
    snprintf(name, sizeof name, "belfry/%016" PRIx64 ".index",
             (uint64_t)XXH3_64bits(real.text, strlen(real.text)));
    *place = path_join(base.text, name);
    return place->text[0] != '\0';
}

/* Ends the file, and ties the index to the shard as it was when scanned. */
static uint64_t seal(const struct stat *status, const uint8_t *index, size_t size)
{
    const int64_t identity[] = {INDEX_VERSION,           status->st_size,        status->st_mtim.tv_sec,
                                status->st_mtim.tv_nsec, status->st_ctim.tv_sec, status->st_ctim.tv_nsec};
    return XXH3_64bits_withSeed(index, size, XXH3_64bits(identity, sizeof identity));
}

bool index_cache_load(const char *shard, const struct stat *status, uint8_t **index, size_t *size)
{
    struct path place;
    int file = find_place(shard, &place) ? open(place.text, O_RDONLY | O_CLOEXEC) : -1;
    if (file < 0) return false;
    uint64_t stored;
    off_t bytes = lseek(file, 0, SEEK_END) - (off_t)sizeof stored;
    uint8_t *data = bytes > 0 && bytes < MAX_SAMPLE_BYTES ? malloc((size_t)bytes) : NULL;
    struct error ignored;
    bool valid = data && read_range(file, 0, (size_t)bytes, data, &ignored) &&
                 read_range(file, (uint64_t)bytes, sizeof stored, (uint8_t *)&stored, &ignored) &&
                 stored == seal(status, data, (size_t)bytes);
    close(file);
    if (!valid) {
        free(data);
        return false;
    }
    *index = data;
    *size = (size_t)bytes;
    return true;
}

void index_cache_store(const char *shard, const struct stat *status, const uint8_t *index, size_t size)
{
    struct path place;
    if (size == 0 || !find_place(shard, &place)) return;
    struct path folder = path_parent(place.text), draft = path_join(folder.text, "draft-XXXXXX");
    mkdir(path_parent(folder.text).text, 0700);
    mkdir(folder.text, 0700);
    int file = mkostemp(draft.text, O_CLOEXEC);
    if (file < 0) return;
    uint64_t sealed = seal(status, index, size);
    bool written =
        write(file, index, size) == (ssize_t)size && write(file, &sealed, sizeof sealed) == sizeof sealed;
    if (close(file) != 0 || !written || rename(draft.text, place.text) != 0) unlink(draft.text);
}
