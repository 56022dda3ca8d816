#include "feeder/data/disk.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

#include "common/util.h"

int open_for_reading(const char *path)
{
    return open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
}

bool read_range(int file, uint64_t offset, size_t size, uint8_t *to, struct error *err)
{
    for (size_t done = 0; done < size;) {
        ssize_t got = pread(file, to + done, size - done, (off_t)(offset + done));
        if (got == 0) return error_fail(err, "it has become shorter since it was indexed");
        if (got < 0 && errno != EINTR) return error_fail(err, "%s", strerror(errno));
        done += (size_t)MAX_OF(got, 0);
    }
    return true;
}
