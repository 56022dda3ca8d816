#include "cli/commands.h"
#include "common/log.h"
#include "common/net/key.h"

int keygen_main(const struct settings *settings)
{
    struct error err;
    const char *path = settings->argument_count == 1 ? settings->arguments[0] : settings->tool.out;
    if (!*path || settings->argument_count > 1) {
        error_usage(&err, "keygen writes one file; name it, as in `belfry keygen cluster.key`");
        return log_failure(&err);
    }
    if (!key_generate(path, &err)) return log_failure(&err);
    log_info("wrote %s; copy it to every host, and give each process --key with its path", path);
    return 0;
}
