/* http.h: /healthz, /readyz and /metrics, for orchestrators and Prometheus. It answers GET, and nothing more.
 */
#pragma once
#include <stdio.h>

#include "common/net/net.h"

struct http_pages {
    void *context;
    bool (*is_ready)(void *context);
    void (*write_metrics)(void *context, FILE *out); /* Beyond those of every process. */
};

/* Serves on the net's loop until the net is destroyed. Does nothing if `where`, the value of --http, is
 * empty. Call it once at most. */
bool http_serve(struct net *net, const char *where, struct http_pages pages, struct error *err);

/* One metric without labels, in Prometheus's text format. A name that ends in _total is a counter. */
void http_metric(FILE *out, const char *name, const char *help, double value);

/* Whether /healthz answers there. Blocks for a few seconds at most. */
bool http_probe(const char *where, struct error *err);
