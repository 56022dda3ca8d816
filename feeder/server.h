/* server.h: answers workers' requests for batches, over links. It lives as long as the process. */
#pragma once
#include "common/net/net.h"
#include "feeder/loader.h"

struct feeder_server;

struct feeder_server_config {
    struct net *net; /* It listens already. */
    struct dataset *dataset;
    const struct plan *plan;
    const struct settings *settings;
    void (*fail)(void *context, const struct error *err); /* On the loop, when the data cannot be read. */
    void *context;
};

/* Borrows all that the configuration points to. */
struct feeder_server *feeder_server_create(const struct feeder_server_config *config, struct error *err);
