#include "ps/shard_process.h"

#include "common/log.h"
#include "ps/shard/service.h"

int shard_main(const struct settings *settings)
{
    struct error err;
    struct member *member = shard_service_join(settings, &err);
    if (!member) return log_failure(&err);
    return uv_run(uv_default_loop(), UV_RUN_DEFAULT);
}
